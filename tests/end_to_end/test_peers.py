"""Affinity, anti-affinity and spread while cells are chosen, on a real `cellwright serve`."""

from tests.support.claims import HOSTNAME, ZONE
from tests.support.objects import hived_gang, hived_pod, node, pod, rack_config
from tests.support.placements import nodes_of, told

ZONES = {"r0-n0": "a", "r0-n1": "a", "r1-n0": "b", "r1-n1": "b"}


def selecting(app, key):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


def rule(kind, app, key=HOSTNAME):
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [selecting(app, key)]}}


async def test_rules_hold_among_a_gangs_members_and_against_running_pods(kube, serve):
    await kube.create_all(node(name, labels={ZONE: zone}) for name, zone in ZONES.items())
    await serve(rack_config({"default": 4}, racks=2))
    apart = {"labels": {"app": "ring"}, "affinity": rule("podAntiAffinity", "ring")}
    even = {**selecting("even", ZONE), "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread = {"labels": {"app": "even"}, "topologySpreadConstraints": [even]}
    await kube.create_all(
        [
            *hived_gang("ring", "default", [1] * 4, **apart),
            *hived_gang("even", "default", [1] * 4, **spread),
            hived_pod("follower", "default", 1, affinity=rule("podAffinity", "db")),
        ]
    )
    ring = await nodes_of(kube, *(f"ring-{index}" for index in range(4)))
    assert sorted(ring) == list(ZONES)
    evened = await nodes_of(kube, *(f"even-{index}" for index in range(4)))
    assert sorted(ZONES[name] for name in evened) == ["a", "a", "b", "b"]

    await kube.create(hived_pod("intruder", "default", 1, labels={"app": "ring"}))
    await told(kube, "intruder", "another pod's anti-affinity")
    await told(kube, "follower", "the pod's affinity")
    await kube.create(pod("db", labels={"app": "db"}, nodeName="r1-n1", schedulerName="another"))
    assert await nodes_of(kube, "follower") == ["r1-n1"]


async def test_a_borrowers_anti_affinity_does_not_keep_an_owner_from_its_cells(kube, serve):
    await kube.create_all(node(name, labels={ZONE: "a"}) for name in ("r0-n0", "r0-n1"))
    await serve(rack_config({"owner": 1, "guest": 1}))
    hostile = rule("podAntiAffinity", "train", ZONE)
    await kube.create(hived_pod("borrower", "guest", 1, priority=-1, affinity=hostile))
    await kube.bound("borrower")
    await kube.create(hived_pod("train", "owner", 1, labels={"app": "train"}))
    await kube.bound("train")
    assert await kube.get("Pod", "borrower") is None
