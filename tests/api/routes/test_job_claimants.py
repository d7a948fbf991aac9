"""Nobody is evicted for a job that cannot run, on the real API server."""

import asyncio

from tests.api.routes.test_job_life import start, uid
from tests.support import claims
from tests.support.jobs import job, role, template
from tests.support.waiting import eventually


def core_object(kind, name, spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


async def set_quota(kube, hard, used):
    """No controller runs here, so its status is written by hand."""
    if not await kube.list("ResourceQuota", "default"):
        await kube.create(core_object("ResourceQuota", "team", {"hard": hard}))
    status = {"status": {"hard": hard, "used": used}}
    await kube.patch("ResourceQuota", "team", status, subresource="status")


async def with_a_victim(serve, kube, replicas=2, **fields):
    jobs = await start(serve, kube)
    low = await jobs.submit(job("low", role(replicas=replicas), **fields))
    await jobs.shows(low, state="running")
    return jobs, low


async def dry_run(jobs, body):
    return await jobs.call("POST", "/v1/jobs?dryRun=true", body)


async def test_a_missing_claim_evicts_nobody_until_it_is_there(serve, kube):
    jobs, low = await with_a_victim(serve, kube, opportunistic=True)
    reader = job("reader", role(template=template(volumes=claims.mounts("data"))))
    plan = await dry_run(jobs, reader)
    assert (plan["startsNow"], plan["reason"], plan["preempts"]) == (False, "PodRefused", [])
    assert "data" in plan["message"]
    high = await jobs.submit(reader | {"suspend": True})
    await jobs.patch(high, suspend=False)
    assert (await jobs.shows(high, reason="PodRefused"))["message"] == plan["message"]
    await jobs.shows(low, state="running", preemptions=0)

    await kube.create_all(claims.bound_volume("data", on={claims.HOSTNAME: ["r0-n1"]}))
    (worker,) = (await jobs.running(high, "worker-0")).values()
    assert worker["spec"]["nodeName"] == "r0-n1"
    await jobs.shows(low, preemptions=1)


async def test_a_job_whose_claim_is_missing_does_not_sit_on_free_gpus(serve, kube):
    jobs = await start(serve, kube, holdSeconds=600)
    reader = job("reader", role(replicas=2, template=template(volumes=claims.mounts("data"))))
    broken = await jobs.submit(reader)
    await jobs.shows(await jobs.submit(job("next", role(replicas=2))), state="running")
    await jobs.shows(broken, reason="PodRefused", gpusHeld=0, retries=0)


async def test_a_dry_run_says_that_a_victim_is_opportunistic(serve, kube):
    jobs, low = await with_a_victim(serve, kube, opportunistic=True)
    [victim] = (await dry_run(jobs, job("owner")))["preempts"]
    assert (victim["id"], victim["opportunistic"]) == (low, True)


async def test_a_quota_must_admit_the_whole_gang(serve, kube):
    jobs, low = await with_a_victim(serve, kube, level="offline")
    await set_quota(kube, {"limits.memory": "3Gi"}, {"limits.memory": "0"})
    sized = template(container={"resources": {"limits": {"memory": "2Gi"}}})
    pair = job("pair", role(replicas=2, template=sized))
    plan = await dry_run(jobs, pair)
    assert "needs 4Gi of limits.memory and has room for 3Gi" in plan["message"]
    high = await jobs.submit(pair)
    await jobs.shows(high, reason="PodRefused", message=plan["message"])
    await asyncio.sleep(2)  # past its first pause
    await jobs.shows(low, state="running", preemptions=0)

    await set_quota(kube, {"limits.memory": "4Gi"}, {"limits.memory": "0"})
    await jobs.running(high, "worker-0", "worker-1")


async def test_a_job_is_placed_as_admission_will_leave_its_pods(serve, kube):
    jobs, low = await with_a_victim(serve, kube, level="offline")
    limits = [{"type": "Container", "defaultRequest": {"ephemeral-storage": "900Ti"}}]
    await kube.create(core_object("LimitRange", "huge", {"limits": limits}))

    async def would_wait():
        plan = await dry_run(jobs, job())
        assert (plan["reason"], plan["preempts"]) == ("NoMatchingNode", [])
        return plan

    await eventually(would_wait)
    await jobs.shows(await jobs.submit(job()), reason="NoMatchingNode")
    await jobs.shows(low, state="running", preemptions=0)


async def test_a_job_keeps_its_pods_while_their_volumes_are_made(serve, kube):
    await kube.create(claims.storage_class("slow"))
    jobs = await start(serve, kube, holdSeconds=1)
    claim = claims.volume_claim("scratch", "slow")
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}}
    bert = await jobs.submit(job("bert", role(template=template(volumes=[scratch]))))
    first = (await eventually(lambda: jobs.pods(bert)))["worker-0"]
    name = first["metadata"]["name"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid(first), "controller": True}
    claim["metadata"] |= {"name": f"{name}-scratch", "ownerReferences": [owner]}
    await kube.create(claim)
    await asyncio.sleep(3)
    (pod,) = (await jobs.pods(bert)).values()
    assert uid(pod) == uid(first) and "deletionTimestamp" not in pod["metadata"]
    await jobs.shows(bert, gpusHeld=8)
