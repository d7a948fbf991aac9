"""The new-job form, a job's page, lists and search, in real Chromium against one real replica."""

import asyncio
import re

from playwright.async_api import expect

from cellwright.dev.kubelet_logs import serving_logs
from tests.api.console.test_page import MARKUP, button, details, region
from tests.api.routes.test_logs import kept, saying
from tests.support.jobs import JobClient, job, role
from tests.support.objects import hived_pod, rack_config, rack_nodes
from tests.support.waiting import eventually

IS_ON_TOP = """(element) => {
  const { x, y, width, height } = element.getBoundingClientRect();
  return document.elementFromPoint(x + width / 2, y + height / 2) === element;
}"""


async def test_jobs_from_the_form_to_the_lists(serve, kube, page):
    async with serving_logs(kube) as status:
        await kube.create_all(each | {"status": each["status"] | status} for each in rack_nodes())
        jobs = JobClient(await serve(rack_config({"a": 2})), kube)
        await the_form_keeps_its_text_and_speaks_its_own_words(page, jobs)
        await a_submit_evicts_only_whom_it_named(page, jobs)
        await a_change_asks_before_it_evicts(page, jobs)
        await each_attempt_has_its_logs_and_a_late_cancel_keeps_the_pods(page, jobs, kube)
        await a_sweep_in_a_pipeline(page, jobs, kube)
        await finished_work_is_listed_by_its_end_and_found(page, jobs, kube)


async def test_the_form_can_follow_the_advice_to_burst(serve, kube, page):
    await kube.create_all(rack_nodes())
    jobs = JobClient(await serve(rack_config({"a": 1, "b": 1})), kube)
    await running(jobs, job("first"))
    await show(page, jobs, "submit")
    await fill(page, Name="second", Image="trainer", GPUs_per_pod="8")
    await button(page, "Dry run").click()
    await expect(page.get_by_label("Outcome")).to_contain_text("It would wait")
    await page.locator("[name=burst]").check()
    await button(page, "Dry run").click()
    await expect(page.get_by_label("Outcome")).to_contain_text("It would start now")


async def show(page, jobs, place):
    await page.goto(f"{jobs.replica.url}/#{place}")


async def fill(page, **texts):
    for label, text in texts.items():
        await page.get_by_label(label.replace("_", " "), exact=True).fill(text)


async def running(jobs, body):
    return (await jobs.shows(await jobs.submit(body), reason="Running"))["id"]


async def cancel_all(jobs):
    for state in ("queued", "running"):
        for each in (await jobs.call("GET", f"/v1/jobs?state={state}"))["items"]:
            await jobs.cancel(each["id"])

    async def no_pods_run():
        return not (await jobs.call("GET", "/v1/console/gangs?node=r0-n0"))["total"]

    await eventually(no_pods_run)


async def the_form_keeps_its_text_and_speaks_its_own_words(page, jobs):
    outcome = page.get_by_label("Outcome")
    await show(page, jobs, "submit")
    await fill(page, Name="Bert", Image="trainer", Pods="2", Grow_up_to="1", GPUs_per_pod="8")
    await page.locator("[name=command]").fill("train \\\n  --fast")
    await button(page, "Dry run").click()
    await expect(details(page)).to_contain_text("Grow up to must be at least Pods, which is 2.")
    await fill(page, Pods="1")
    await expect(details(page)).not_to_contain_text("must be at least")
    await expect(details(page)).to_contain_text("Name must be lower-case")
    await fill(page, Name="bert", Grow_up_to="")
    await expect(page.locator("[aria-invalid]")).to_have_count(0)

    await button(page, "Dry run").click()
    await outcome.get_by_role("link").click()
    await expect(region(page, "Jobs here")).to_be_visible()
    await page.keyboard.press("Escape")
    await page.keyboard.press("n")
    await expect(outcome).to_contain_text("It would start now, on 8 GPUs.")
    await page.reload()
    await expect(page.get_by_label("Name", exact=True)).to_have_value("bert")
    await expect(page.locator("[name=command]")).to_have_value("train \\\n  --fast")


async def a_submit_evicts_only_whom_it_named(page, jobs):
    outcome, question = page.get_by_label("Outcome"), page.get_by_role("dialog")
    await fill(page, Pods="3", GPUs_per_pod="4")
    await button(page, "Dry run").click()
    await expect(outcome.locator(".good")).to_contain_text("It would start now, on 12 GPUs.")
    whole = await running(jobs, job("twin", level="experiment"))
    elastic = await running(jobs, job("twin", role(gpus=4, maxReplicas=2), level="offline"))
    await expect(outcome).to_contain_text(f"twin would be stopped (1 pod).{whole}")
    await expect(outcome).to_contain_text(f"twin would shrink from 2 to 1 pod.{elastic}")
    await expect(outcome.locator(".good")).to_have_count(0)

    # The Submit takes over from a dry run that has no answer yet.
    may_answer = asyncio.Event()

    async def hold_back(route):
        await may_answer.wait()
        await route.continue_()

    await page.route(re.compile("dryRun"), hold_back)
    await button(page, "Dry run").click()
    await expect(outcome).to_have_text("Trying it out…")
    await button(page, "Submit").click()
    await expect(outcome).to_have_text("Submitting…")
    may_answer.set()
    await expect(question).to_contain_text("This would disturb 2 running jobs")
    await page.unroute_all(behavior="ignoreErrors")

    await jobs.cancel(whole)
    later = await running(jobs, job("later", level="experiment"))
    await button(page, "Submit anyway").click()
    await expect(question).to_contain_text(re.compile(f"The cluster changed.*{later}"))
    assert (await jobs.get(later))["state"] == "running"
    await button(page, "Submit anyway").click()
    await expect(details(page).locator("code")).to_have_text("sh -c 'train \\\n  --fast'")
    await jobs.shows(later, preemptions=1)
    [bert] = (await jobs.call("GET", "/v1/jobs?name=bert"))["items"]

    await jobs.cancel(bert["id"])
    await jobs.shows(later, attempt=2, reason="Running")
    await show(page, jobs, f"gang={later}")
    await expect(region(page, "Attempts")).to_contain_text("preempted")
    await expect(details(page).locator(".notice.good")).to_have_text(
        re.compile(r"^It holds[^.]*\.\s*$")
    )
    await cancel_all(jobs)


async def a_change_asks_before_it_evicts(page, jobs):
    question = page.get_by_role("dialog")
    first = await running(jobs, job("first", role(replicas=2), priority=5))
    second = await jobs.submit(job("second", priority=3))
    for changed, priority, told in ((first, "1", "This job itself"), (second, "9", "first")):
        await show(page, jobs, f"gang={changed}")
        await expect(details(page)).to_contain_text(changed)
        await fill(page, Priority=priority)
        await button(page, "Save").click()
        await expect(question).to_contain_text(f"{told} would be stopped (2 pods)")
        await button(page, "Go back").click()
        await expect(details(page)).to_contain_text("Nothing was changed.")
    assert [(await jobs.get(each))["priority"] for each in (first, second)] == [5, 3]
    await button(page, "Save").click()
    await button(page, "Save anyway").click()
    await jobs.shows(first, preemptions=1)
    await cancel_all(jobs)


async def each_attempt_has_its_logs_and_a_late_cancel_keeps_the_pods(page, jobs, kube):
    printed = f"\x1b[31m{MARKUP}\x1b[0m\n10%\r100%\n"
    flaky = await running(jobs, job("flaky", saying(printed), maxRetries=1, maxRuntimeSeconds=5400))
    await kube.set_phase(f"{flaky}-worker-0", "Failed")
    await jobs.shows(flaky, attempt=2, reason="Running")
    await kept(jobs, flaky, 1, "attempt=1")
    await page.set_viewport_size({"width": 320, "height": 640})
    await show(page, jobs, f"gang={flaky}")
    await expect(details(page)).to_contain_text(
        "Time limit1 h 30 min for each runRetries1 of 1 used"
    )
    logs = page.get_by_role("dialog", name="Logs")
    await button(page, "Logs of attempt 1").click()
    await expect(logs.locator("pre")).to_have_text(f"{MARKUP}\n100%")
    await expect(logs).not_to_contain_text("The pod is running")
    await logs.get_by_label("Attempt").select_option("2")
    await expect(logs).to_contain_text("The pod is running")
    await button(page, "Close").click()

    await button(page, "Cancel job").click()
    assert await button(page, "Yes, cancel it").evaluate(IS_ON_TOP)
    await kube.set_phase(f"{flaky}-worker-0", "Failed")
    await jobs.shows(flaky, state="failed")
    await button(page, "Yes, cancel it").click()
    await expect(details(page)).to_contain_text("It had already failed")
    await page.set_viewport_size({"width": 1366, "height": 768})
    await running(jobs, job("afterwards"))
    assert list(await jobs.pods(flaky)) == ["worker-0"]
    await cancel_all(jobs)


async def a_sweep_in_a_pipeline(page, jobs, kube):
    data = await running(jobs, job("data"))
    await show(page, jobs, f"gang={data}")
    await button(page, "Add a job that starts after this one").click()
    await fill(page, Name="sweep", Image="trainer", GPUs_per_pod="0.25", Trials="12", At_once="3")
    await fill(page, Minutes_at_most="1.5", Requeues="2")
    await button(page, "Submit").click()
    await expect(region(page, "Starts after")).to_contain_text(f"{data}runningWhen it succeeds")
    [sweep] = (await jobs.call("GET", "/v1/jobs?name=sweep"))["items"]
    assert sweep["array"] == {"count": 12, "maxParallel": 3, "indices": None}
    assert (sweep["maxRuntimeSeconds"], sweep["maxRequeues"]) == (90, 2)
    assert sweep["roles"][0]["gpus"] == 0.25
    await region(page, "Starts after").get_by_role("link").click()
    await expect(region(page, "Waiting for it").locator("b")).to_have_text(["sweep[*]"])
    await page.get_by_role("link", name="Overview").click()
    await expect(region(page, "Not in a queue")).to_contain_text(f"It waits until {data}")

    await kube.set_phase(f"{data}-worker-0", "Succeeded")
    await expect(region(page, "Running")).to_contain_text("9 queued, 3 running")
    await expect(region(page, "Running").locator("b")).to_have_text(["sweep[*]"])
    await jobs.shows(f"{sweep['id']}-1", reason="Running")
    await kube.set_phase(f"{sweep['id']}-1-worker-0", "Failed")
    await region(page, "Running").get_by_role("link").click()
    trials = region(page, "Trials").locator("b")
    await button(page, "Next").click()
    await expect(trials).to_have_text(["Trial 10", "Trial 11"])
    await button(page, "1 failed").click()
    await expect(trials).to_have_text(["Trial 1"])
    await trials.click()
    await expect(details(page).get_by_role("heading", level=1)).to_have_text("sweep[1]")
    await details(page).get_by_role("link", name=sweep["id"], exact=True).click()
    await button(page, "Cancel job").click()
    await button(page, "Yes, cancel it").click()
    await button(page, "Run 12 unsuccessful trials again").click()
    await expect(button(page, "3 running")).to_be_visible()
    await cancel_all(jobs)


async def finished_work_is_listed_by_its_end_and_found(page, jobs, kube):
    oldest = await jobs.submit(job("marathon", suspend=True))
    for number in range(10):
        await jobs.cancel(await jobs.submit(job(f"sprint{number}", suspend=True)))
    await kube.create(hived_pod("ghost-7", "a", 1, gang="Notebook"))
    await kube.bound("ghost-7")
    await show(page, jobs, "search=ghost-7")
    await expect(region(page, "Jobs").locator("b")).to_have_text(["Notebook"])
    await kube.set_phase("ghost-7", "Failed")
    finished = region(page, "Finished").locator("b")
    await expect(finished).to_have_text(["Notebook"])
    await finished.click()
    await expect(details(page).locator(".notice.bad")).to_contain_text("1 pod failed")

    await jobs.cancel(oldest)
    await show(page, jobs, "team=a")
    last = ["marathon", "Notebook", *(f"sprint{number}" for number in range(9, -1, -1))]
    await expect(finished).to_have_text(last[:10])
    await region(page, "Finished").get_by_role("button", name="Show more").click()
    await expect(finished).to_have_count(len((await jobs.call("GET", "/v1/jobs"))["items"]) + 1)
    assert (await finished.all_text_contents())[:12] == last

    await kube.create(hived_pod("garbled", "a", -1))
    await kube.patch("Node", "r0-n1", {"spec": {"unschedulable": True}})
    await show(page, jobs, "search=garbled")
    await region(page, "Jobs").get_by_role("link", name="default/garbled").click()
    await expect(details(page).locator(".notice")).to_contain_text("InvalidRequest")
    searches = [
        ("ARATH", "Finished", ["marathon"]),
        ("noteb", "Finished", ["Notebook"]),
        ("failed", "Finished", ["Notebook", "flaky"]),
        ("cancelled mara", "Finished", ["marathon"]),
        (f"{oldest}-worker-0", "Finished", ["marathon"]),
        ("bad", "Nodes", ["r0-n1"]),
        ("cordoned", "Nodes", ["r0-n1"]),
    ]
    for text, where, names in searches:
        await page.get_by_label("Search").fill(text)
        await expect(details(page)).to_contain_text(f"Results for “{text}”")
        await expect(region(page, where).locator("b")).to_have_text(names)
    await page.get_by_label("Search").fill(await region(page, "Nodes").locator(".end").inner_text())
    await expect(region(page, "Nodes").locator("b")).to_have_text(["r0-n0", "r0-n1"])
