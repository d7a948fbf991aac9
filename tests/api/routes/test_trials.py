"""Arrays and dependencies through the API, on the real API server and Postgres."""

import asyncio
import contextlib
from collections import Counter

from cellwright.dev.kubelet import RUN_SECONDS
from cellwright.dev.kubelet_logs import serving_logs
from tests.api.http.test_auth import USE
from tests.api.routes.test_job_requests import every_page
from tests.api.routes.test_logs import kept, saying
from tests.support.accounts import account, pods
from tests.support.jobs import JobClient, job, role, template
from tests.support.objects import namespace, rack_config, rack_nodes
from tests.support.waiting import eventually


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


def after(job_id, condition="succeeded"):
    return [{"job": job_id, "condition": condition}]


async def trials(jobs, array, query="limit=2"):
    return await every_page(jobs, f"/v1/jobs/{array}/trials?{query}")


async def end(kube, jobs, trial, phase="Succeeded"):
    await jobs.shows(trial, reason="Running")
    await kube.set_phase(f"{trial}-worker-0", phase)
    await jobs.shows(trial, state=phase.lower())


async def test_a_sweep_in_a_pipeline_and_who_may_see_them(serve, kube):
    async with serving_logs(kube) as status:
        await kube.create_all(each | {"status": each["status"] | status} for each in rack_nodes())
        await kube.create(namespace("lab"))
        replica = await serve(rack_config({"a": 2}), auth="kubernetes")
        rights = [pods("create", "get", "delete"), *USE]
        logs = {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}
        ada = await account(kube, replica, "ada", None, *rights, logs)
        bob = await account(kube, replica, "bob", "lab", *rights)
        sweep = await runs_is_listed_and_is_rerun(kube, ada)
        await a_large_one_is_changed_and_cancelled(kube, ada)
        await others_learn_nothing(ada, bob, sweep)


async def runs_is_listed_and_is_rerun(kube, jobs):
    first = await jobs.submit(job("first"))
    array = {"indices": "1-7:2", "maxParallel": 2}
    body = job("sweep", saying("loss 0.1\n", gpus=1), array=array, dependsOn=after(first))
    outlook = await jobs.call("POST", "/v1/jobs?dryRun=true", body)
    assert (outlook["startsNow"], outlook["reason"]) == (False, "WaitingForDependency")
    sweep = await jobs.submit(body)
    report = await jobs.submit(job("report", dependsOn=after(sweep)))
    for waiting in (sweep, f"{sweep}-3"):
        assert first in (await jobs.get(waiting, "/explain"))["message"]
    assert (await jobs.call("GET", "/v1/queues/a"))["waiting"] == 0
    await jobs.call("POST", f"/v1/jobs/{sweep}/rerun", expect=409)
    await end(kube, jobs, first)

    made = await jobs.running(sweep, "1-worker-0", "3-worker-0")
    assert variables(made["3-worker-0"])["CELLWRIGHT_ARRAY_INDEX"] == "3"
    service = await kube.get("Service", f"{sweep}-3")
    chosen = [
        n
        for n, p in made.items()
        if service["spec"]["selector"].items() <= p["metadata"]["labels"].items()
    ]
    assert chosen == ["3-worker-0"]
    await jobs.shows(sweep, state="running", reason="Running", gpusHeld=2)
    await jobs.call("DELETE", f"/v1/jobs/{sweep}-7", expect=409)
    await jobs.call("PATCH", f"/v1/jobs/{sweep}-1", {"priority": 1}, expect=422)
    for path in (f"{sweep}-2", f"{sweep}/logs", f"{first}/trials", f"{first}-0"):
        await jobs.call("GET", f"/v1/jobs/{path}", expect=404)
    await end(kube, jobs, f"{sweep}-3", "Failed")
    await jobs.shows(f"{sweep}-5", state="running")
    found = [(t["index"], t["state"], t["exitCode"]) for t in await trials(jobs, sweep)]
    assert found == [
        (1, "running", None),
        (3, "failed", 1),
        (5, "running", None),
        (7, "queued", None),
    ]
    assert [t["index"] for t in await trials(jobs, sweep, "limit=1&state=queued,failed")] == [3, 7]
    await jobs.cancel(f"{sweep}-5")
    for index in (1, 7):
        await end(kube, jobs, f"{sweep}-{index}")
    tally = {"queued": 0, "running": 0, "succeeded": 2, "failed": 1, "cancelled": 1}
    await jobs.shows(sweep, state="failed", reason="TrialsFailed", trials=tally)
    assert (await kept(jobs, f"{sweep}-3", 1))[0]["log"] == "loss 0.1\n"
    assert sweep in (await jobs.shows(report, state="cancelled"))["message"]
    assert [each["id"] for each in await every_page(jobs, "/v1/jobs?")] == [report, sweep, first]

    key = {"Idempotency-Key": "again"}
    path = f"/v1/jobs/{sweep}/rerun"
    again = await jobs.call("POST", path, expect=201, headers=key)
    assert again["array"] == {"count": 2, "maxParallel": 2, "indices": "3,5"}
    assert (await jobs.call("POST", path, expect=201, headers=key))["id"] == again["id"]
    for index in (3, 5):
        await end(kube, jobs, f"{again['id']}-{index}")
    await jobs.shows(again["id"], state="succeeded")
    await jobs.call("POST", f"/v1/jobs/{again['id']}/rerun", expect=409)

    async def pods_are_gone():
        return not await jobs.pods(sweep)

    await jobs.cancel(sweep)
    await eventually(pods_are_gone)
    return sweep


async def a_large_one_is_changed_and_cancelled(kube, jobs):
    body = job("large", role(gpus=4), array={"count": 100_000})
    assert (await jobs.call("POST", "/v1/jobs?dryRun=true", body))["trials"] == 4
    large = await jobs.submit(body)
    await end(kube, jobs, f"{large}-0")
    await jobs.shows(f"{large}-4", state="running")
    why = await jobs.get(large, "/explain")
    assert why["position"] == 1 and f"{large}-5 is next" in why["message"]
    assert (await jobs.get(large, "/trials?cursor=99999"))["items"][0]["id"] == f"{large}-99999"
    await jobs.patch(large, array={"maxParallel": 3})
    assert (await jobs.cancel(large))["trials"]["cancelled"] == 99_999
    assert (await jobs.get(large))["array"]["maxParallel"] == 3
    assert (await jobs.get(f"{large}-500"))["state"] == "cancelled"
    again = await jobs.call("POST", f"/v1/jobs/{large}/rerun", expect=201)
    assert again["array"]["indices"] == "1-99999"
    await jobs.cancel(again["id"])


async def others_learn_nothing(ada, bob, sweep):
    refusals = []
    for job_id in (sweep, "sweep-abcdefghij"):
        body = job("next", namespace="lab", dependsOn=after(job_id, "finished"))
        for path in ("/v1/jobs", "/v1/jobs?dryRun=true"):
            problem = await bob.call("POST", path, body, expect=422)
            refusals.append(str(problem).replace(job_id, ""))
    assert len(set(refusals)) == 1
    for method, path in (("GET", "/trials"), ("GET", "-3"), ("POST", "/rerun")):
        await bob.call(method, f"/v1/jobs/{sweep}{path}", expect=404)

    secret = await ada.submit(job("secret", suspend=True))
    waits = await ada.submit(job("waits", namespace="lab", dependsOn=after(secret)))
    assert (await ada.get(waits))["dependsOn"] == after(secret)
    assert (await bob.get(waits))["dependsOn"] == after(None)
    paths = [f"/v1/jobs/{waits}", f"/v1/jobs/{waits}/explain", "/v1/jobs", f"/v1/stories/{waits}"]
    paths += [f"/v1/events?gang={waits}"]
    seen = [await bob.call("GET", path) for path in (*paths, f"/v1/console/gang?id={waits}")]
    await ada.cancel(secret)
    await bob.shows(waits, state="cancelled", reason="DependencyNeverSatisfied")
    seen += [await bob.call("GET", path) for path in paths]
    seen += [await bob.call("POST", f"/v1/jobs/{waits}/rerun", expect=403)]
    assert "depends_on" in str(seen) and secret not in str(seen)


async def test_every_trial_runs_once_and_in_order_while_leaders_are_killed(serve, kube):
    await kube.create_all(rack_nodes())
    replicas = await asyncio.gather(*(serve(rack_config({"a": 2})) for _ in range(3)))
    jobs = JobClient(replicas[0], kube)
    brief = role(gpus=1, template=template(metadata={"annotations": {RUN_SECONDS: "0.2"}}))
    first = await jobs.submit(job("first", brief, suspend=True))
    array = {"count": 40, "maxParallel": 6}
    sweep = await jobs.submit(job("sweep", brief, array=array, dependsOn=after(first)))
    last = await jobs.submit(job("last", brief, dependsOn=after(sweep)))
    never = await jobs.submit(job("never", brief, dependsOn=after(sweep, "failed")))
    made, active = {}, set()

    async def kill_leader():
        for replica in replicas:
            if replica.alive and (await replica.get("/v1/status"))["role"] == "leader":
                replica.kill()
                return True
        return False

    await jobs.patch(first, suspend=False)
    async with asyncio.timeout(240), contextlib.aclosing(kube.follow("Pod")) as changes:
        async for change, pod in changes:
            uid, name = pod["metadata"]["uid"], variables(pod)["CELLWRIGHT_JOB_ID"]
            if uid not in made:
                assert all(
                    made[each].startswith(sweep) == name.startswith(sweep) for each in active
                )
                made[uid] = name
                if len(made) in (10, 28):
                    await eventually(kill_leader)
            active.add(uid)
            if change == "DELETED" or pod["status"]["phase"] == "Succeeded":
                active.remove(uid)
                if name == last:
                    break
            assert len(active) <= 6
    order = list(made.values())
    assert (order[0], order[-1]) == (first, last)
    assert Counter(order[1:-1]) == {f"{sweep}-{index}": 1 for index in range(40)}
    (jobs.replica,) = (replica for replica in replicas if replica.alive)
    await jobs.shows(last, state="succeeded")
    await jobs.shows(never, state="cancelled")
    found = [
        (t["index"], t["exitCode"], t["attempt"]) for t in await trials(jobs, sweep, "limit=15")
    ]
    assert found == [(index, 0, 1) for index in range(40)]
