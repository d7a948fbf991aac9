"""Failing nodes and drains, on the real API server."""

import asyncio

from tests.api.routes import test_job_life
from tests.support.accounts import account, pods
from tests.support.jobs import JobClient, job, role
from tests.support.objects import hived_pod, rack_config, rack_nodes
from tests.support.waiting import eventually
from workers.translate.nodes import BAD_GPUS

RESTORE = {"apiGroups": ["cellwright.io"], "resources": ["nodes"], "verbs": ["restore"]}


def node_of(pod):
    return pod["spec"]["nodeName"]


async def set_aside(client, *names):
    async def listed():
        items = (await client.call("GET", "/v1/nodes?failing=true"))["items"]
        assert [each["name"] for each in items if each["setAside"]] == list(names)
        return {each["name"]: each for each in items} or True

    return await eventually(listed)


async def test_a_node_that_keeps_refusing_is_set_aside_until_it_is_restored(
    serve, kube, kubelet, cellwright
):
    await kube.create_all(rack_nodes(1, 3))
    jobs = JobClient(replica := await serve(rack_config({"a": 3}, 1, 3)), kube)
    kubelet.refuse_pods("r0-n0")
    for number in range(3):
        job_id = await jobs.submit(job(f"job{number}"))
        assert node_of((await jobs.running(job_id, "worker-0"))["worker-0"]) != "r0-n0"
        await jobs.shows(job_id, state="running", retries=0)
        await jobs.cancel(job_id)
        await kube.gone(f"{job_id}-worker-0")
    assert (await set_aside(jobs, "r0-n0"))["r0-n0"]["reason"] == "KubeletRefusals"
    metrics = (await replica.request("GET", "/metrics")).text
    assert 'cellwright_set_aside_nodes{cause="refusal"} 1.0' in metrics

    async def nodes(*flags):
        return await asyncio.to_thread(cellwright, "nodes", f"--server={replica.url}", *flags)

    assert "set aside: its kubelet kept refusing pods" in (await nodes()).stdout
    assert "There is no node 'r0/n0'" in (await nodes("--restore=r0/n0")).stderr
    assert "r0-n0  ready" in (await nodes("--restore=r0-n0")).stdout
    assert (await jobs.call("GET", "/v1/nodes?failing=true"))["items"] == []


async def test_a_plain_pod_that_failed_comes_back_on_another_node(serve, kube):
    await kube.create_all(rack_nodes())
    await serve(rack_config({"a": 1}))
    nodes = []
    for _ in range(2):
        await kube.create(hived_pod("train", "a", 8))
        nodes.append(node_of(*await kube.bound("train")))
        await kube.set_phase("train", "Failed")
        await kube.delete("Pod", "train")
        await kube.gone("train")
    assert nodes == ["r0-n0", "r0-n1"]


async def test_a_condition_outlasts_a_restore_which_only_an_administrator_may_ask_for(serve, kube):
    await kube.create_all(rack_nodes())
    config = rack_config({"a": 1}, badNodeConditions=["KernelDeadlock"])
    replica = await serve(config, auth="kubernetes")
    user = await account(kube, replica, "user", "default", pods("create", "get"), RESTORE)
    admin = await account(kube, replica, "operator", None, pods("get"), RESTORE)

    async def report(status):
        conditions = [
            {"type": "Ready", "status": "True"},
            {"type": "KernelDeadlock", "status": status},
        ]
        await kube.patch(
            "Node", "r0-n0", {"status": {"conditions": conditions}}, subresource="status"
        )

    await report("True")
    assert "KernelDeadlock" in (await set_aside(user, "r0-n0"))["r0-n0"]["message"]
    await user.call("POST", "/v1/nodes/r0-n0/restore", expect=403)
    await admin.call("POST", "/v1/nodes/r0-n0/restore", expect=409)
    await admin.call("POST", "/v1/nodes/r0-n1/restore")
    await report("False")
    await set_aside(user)


async def test_a_replica_leaves_a_drained_node_while_its_twin_still_runs_there(serve, kube):
    await kube.create_all(rack_nodes(1, 3))
    replica = await serve(rack_config({"a": 1}, 1, 3))
    await kube.create_all([hived_pod(name, "a", 4) for name in ("web-0", "web-1")])
    (drained,) = set(map(node_of, await kube.bound("web-0", "web-1")))
    await kube.patch("Node", drained, {"spec": {"unschedulable": True}})
    for old, new in (("web-0", "web-2"), ("web-1", "web-3")):
        await kube.delete("Pod", old)
        await kube.create(hived_pod(new, "a", 4))
        assert node_of(*await kube.bound(new)) != drained
        await replica.get("/v1/inspect/clusterstatus")
        await replica.get(f"/v1/inspect/affinitygroups/default/{new}")


async def test_a_node_says_what_is_wrong_with_it_even_while_its_gpus_are_in_use(serve, kube):
    jobs = await test_job_life.start(serve, kube)
    await jobs.shows(await jobs.submit(job("both", role(replicas=2))), state="running")

    async def messages():
        return [each["message"] for each in (await jobs.call("GET", "/v1/nodes"))["items"]]

    assert await messages() == ["in service"] * 2
    await kube.patch("Node", "r0-n0", {"metadata": {"annotations": {BAD_GPUS: "3,5"}}})
    await kube.patch("Node", "r0-n1", {"spec": {"unschedulable": True}})

    async def both_say_so():
        damaged, cordoned = await messages()
        return damaged.endswith("5 are bad") and cordoned.startswith("cordoned")

    await eventually(both_say_so)
