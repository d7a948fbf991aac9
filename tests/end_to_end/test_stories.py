"""The main job, from a pod's creation to its bind, on a real `cellwright serve`."""

from tests.support.kubernetes import condition, waiting_message
from tests.support.objects import SCHEDULING_SPEC, hived_gang, pod, rack_config, rack_nodes
from tests.support.referee import check_binding, held_gpus, refereed
from tests.support.waiting import eventually


async def reason_to_wait(kube, name):
    async def told():
        found = await kube.get("Pod", name)
        assert "nodeName" not in found["spec"]
        assert condition(found, "PodScheduled").get("status") == "False"
        return waiting_message(found)

    return await eventually(told)


async def test_a_gang_is_bound_and_those_that_cannot_be_are_told_why(kube, serve):
    await kube.create_all(rack_nodes(racks=2))
    await serve(rack_config({"speech": 2, "robots": 2}, racks=2))
    async with refereed(kube) as referee:
        await kube.create_all(
            [
                pod("garbled", annotations={SCHEDULING_SPEC: "virtualCluster: [speech"}),
                *hived_gang("stray", "biology", [1]),
                *hived_gang("asr", "speech", [8, 4]),
            ]
        )
        for found, gpus in zip(await kube.bound("asr-0", "asr-1"), [8, 4], strict=True):
            check_binding(found, gpus)
        assert "pod-scheduling-spec" in await reason_to_wait(kube, "garbled")
        assert "biology" in await reason_to_wait(kube, "stray-0")

        # One of its pods would fit, and the other team's nodes are idle.
        await kube.create_all(hived_gang("tts", "speech", [4, 4]))
        assert "speech" in await reason_to_wait(kube, "tts-0")
        await reason_to_wait(kube, "tts-1")
        await eventually(
            lambda: kube.list(
                "Event", fieldSelector="involvedObject.name=tts-0,reason=FailedScheduling"
            )
        )

        referee.may_go |= {"asr-0", "asr-1"}
        await kube.delete("Pod", "asr-0")
        await kube.delete("Pod", "asr-1")
        await kube.bound("tts-0", "tts-1")


async def test_a_half_bound_gang_survives_a_kill_and_then_a_lost_database(
    kube, serve, new_database
):
    await kube.create_all(rack_nodes())
    replica = await serve(rack_config({"speech": 1, "robots": 1}))
    async with refereed(kube):
        first, second, third = hived_gang("asr", "speech", [2, 2, 4])
        await kube.create(first)
        await kube.bound("asr-0")

        replica.kill()
        await kube.create_all([*hived_gang("rival", "speech", [2]), second])
        await replica.restart()
        await kube.bound("asr-1")
        await reason_to_wait(kube, "rival-0")

        # Now only the bound pods' annotations know of the place that is kept for the third.
        await replica.restart(new_database())
        await kube.create_all([*hived_gang("arm", "robots", [8]), third])
        *members, arm = await kube.bound("asr-0", "asr-1", "asr-2", "arm-0")
        node = members[0]["spec"]["nodeName"]
        held = sorted(gpu for member in members for gpu in held_gpus(member))
        assert held == [(node, index) for index in range(8)]
        assert arm["spec"]["nodeName"] != node
        await reason_to_wait(kube, "rival-0")

        for name in ("asr-0", "asr-1", "asr-2"):
            await kube.set_phase(name, "Succeeded")
        await kube.bound("rival-0")
