"""Volumes on a real `cellwright serve`. The tests play the provisioner."""

from tests.support import claims
from tests.support.claims import HOSTNAME, ZONE, mounts, volume, volume_claim
from tests.support.objects import node, pod, rack_config
from tests.support.operators import job, template
from tests.support.placements import all_bound, nodes_of, told, unbound
from tests.support.waiting import consistently, eventually

SELECTED_NODE = "volume.kubernetes.io/selected-node"
ZONES = {"r0-n0": "a", "r0-n1": "b", "r1-n0": "b", "r1-n1": "c"}


async def start(kube, serve, *objects, **settings):
    nodes = [node(name, labels={ZONE: zone}) for name, zone in ZONES.items()]
    await kube.create_all([*nodes, *objects])
    return await serve(rack_config({"default": 4}, racks=2, **settings))


def scratch(class_name):
    claim = {"spec": volume_claim("", class_name)["spec"]}
    return [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": claim}}]


async def selected_nodes(kube, count):
    async def selected():
        found = {
            claim["metadata"]["name"]: node
            for claim in await kube.list("PersistentVolumeClaim")
            if (node := claim["metadata"].get("annotations", {}).get(SELECTED_NODE))
        }
        assert len(found) == count
        return found

    return await eventually(selected)


async def provision(kube, name, node):
    claim = await kube.get("PersistentVolumeClaim", name)
    reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    class_name = claim["spec"]["storageClassName"]
    await kube.create(volume(name, class_name, on={ZONE: [ZONES[node]]}, claimRef=reference))


async def test_bound_volumes_decide_the_node_and_unusable_claims_are_named(kube, serve):
    await start(
        kube,
        serve,
        claims.storage_class("at-once", mode="Immediate"),
        volume_claim("eager", "at-once"),
        claims.csi_node("r0-n0", limit=1),
        *claims.bound_volume("in-c", labels={ZONE: "c"}),
        *claims.bound_volume("sole", mode="ReadWriteOncePod"),
        *claims.bound_volume("first", on={ZONE: ["a"]}),
        *claims.bound_volume("second", on={ZONE: ["a"]}),
        pod("foreign", nodeName="r0-n0", schedulerName="another", volumes=mounts("first")),
        pod("writer", nodeName="r0-n1", schedulerName="another", volumes=mounts("sole")),
    )
    users = ("in-c", "late", "eager", "sole", "first", "second")
    await kube.create_all(pod(name, 1, volumes=mounts(name)) for name in users)
    assert await nodes_of(kube, "in-c", "first") == ["r1-n1", "r0-n0"]
    await told(kube, "late", "the PersistentVolumeClaim late does not exist")
    await told(kube, "eager", "the PersistentVolumeClaim eager is not bound")
    await told(kube, "sole", "another pod uses the ReadWriteOncePod claim sole")
    await told(kube, "second", f"no room for another volume of {claims.CSI_DRIVER}")

    await kube.create_all(claims.bound_volume("late", on={HOSTNAME: ["r1-n0"]}))
    for name in ("foreign", "first", "writer"):
        await kube.set_phase(name, "Succeeded")
    assert await nodes_of(kube, "late", "second") == ["r1-n0", "r0-n0"]
    await kube.bound("sole")


async def test_a_gang_takes_local_volumes_wherever_they_are_left(kube, serve, controllers):
    disks = {"small": ("r0-n0", "1Mi"), "one": ("r0-n1", "1Gi"), "two": ("r1-n1", "2Gi")}
    volumes = [
        volume(name, "local", size, on={HOSTNAME: [host]}) for name, (host, size) in disks.items()
    ]
    await start(kube, serve, claims.local_class(), *volumes)
    # Both members would fit the first node, which has a disk for only one.
    await kube.create(job("sort", 2, template(1, volumes=scratch("local"))))

    for member in await all_bound(kube, 2):
        claim = await kube.get("PersistentVolumeClaim", member["metadata"]["name"] + "-scratch")
        assert member["spec"]["nodeName"] == disks[claim["spec"]["volumeName"]][0]

    await kube.create_all([volume_claim("third", "local"), pod("third", volumes=mounts("third"))])
    await told(kube, "third", "matches no free PersistentVolume")


async def test_a_gang_waits_whole_for_a_slow_volume_and_moves_after_a_failed_one(
    kube, serve, controllers
):
    await start(kube, serve, claims.storage_class("zonal", zones=["b", "c"]))
    await kube.create(job("train", 2, template(8, volumes=scratch("zonal"))))
    (fast, fast_node), (slow, failed_node) = (await selected_nodes(kube, 2)).items()
    assert "r0-n0" not in (fast_node, failed_node)
    names = [claim.removesuffix("-scratch") for claim in (fast, slow)]

    await provision(kube, fast, fast_node)

    async def says_whom_it_waits_for():
        events = await kube.list("Event", fieldSelector=f"involvedObject.name={names[0]}")
        return any(f"its gang waits for {names[1]}" in each["message"] for each in events)

    await eventually(says_whom_it_waits_for)
    await consistently(lambda: unbound(kube, *names), 0.5)

    failure = {"metadata": {"annotations": {SELECTED_NODE: None}}}
    await kube.patch("PersistentVolumeClaim", slow, failure)
    second_choice = (await selected_nodes(kube, 2))[slow]
    assert second_choice not in ("r0-n0", failed_node)
    await provision(kube, slow, second_choice)
    zones = [ZONES[name] for name in await nodes_of(kube, *names)]
    assert zones == [ZONES[fast_node], ZONES[second_choice]]


async def test_the_only_node_is_tried_again_and_provisioning_may_outlast_the_hold(kube, serve):
    objects = claims.storage_class("zonal", zones=["a"]), volume_claim("data", "zonal")
    await start(kube, serve, *objects, pod("train", 8, volumes=mounts("data")), holdSeconds=2)
    assert await selected_nodes(kube, 1) == {"data": "r0-n0"}
    failure = {"metadata": {"annotations": {SELECTED_NODE: None}}}
    await kube.patch("PersistentVolumeClaim", "data", failure)
    assert await selected_nodes(kube, 1) == {"data": "r0-n0"}

    await eventually(lambda: kube.list("Event", fieldSelector="reason=HoldExpired"))
    await provision(kube, "data", "r0-n0")
    completed = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    bound = {"metadata": completed, "spec": {"volumeName": "data"}}
    await kube.patch("PersistentVolumeClaim", "data", bound)
    assert await nodes_of(kube, "train") == ["r0-n0"]
