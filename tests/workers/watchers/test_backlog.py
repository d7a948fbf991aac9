import asyncio
from types import SimpleNamespace

import msgspec
import pytest

from controlplane.config.namespaces import with_default_namespaces
from controlplane.policy.admission import shares
from controlplane.state.draft import Draft
from controlplane.wording.render import words
from tests.controlplane.clusters import cluster
from tests.controlplane.driver import Driver
from tests.support.objects import ISOLATION, hived_pod
from workers.kube.nodes import Node
from workers.kube.pods import Pod
from workers.translate.nodes import NODES
from workers.translate.pods import PODS
from workers.watchers import forced_deletions
from workers.watchers.backlog import Backlog
from workers.watchers.cluster import OBJECTS_PER_ROUND, Watchers

USER = "cellwright.io/user"


def backlog_of(*names):
    backlog = Backlog()
    for name in names:
        backlog.add(name, (name[0], ""))
    return backlog


def taken(backlog, limit, is_full=lambda: False):
    return list(backlog.take(limit, is_full))


def test_a_short_queue_keeps_its_order():
    assert taken(backlog_of("a1", "a2", "b1"), 3) == ["a1", "a2", "b1"]


def test_namespaces_take_turns_in_a_long_queue():
    backlog = backlog_of("a1", "a2", "a3", "a4", "b1")
    assert taken(backlog, 3) == ["a1", "b1", "a2"]
    assert taken(backlog, 3) == ["a3", "a4"]


def test_they_take_turns_before_a_round_has_run_out_of_time():
    backlog = backlog_of(*(f"a{number}" for number in range(500)), "b1")
    assert taken(backlog, OBJECTS_PER_ROUND)[:2] == ["a0", "b1"]


def test_the_namespace_that_filled_a_round_goes_last_in_the_next():
    backlog = backlog_of("a1", "a2", "a3", "b1")
    assert taken(backlog, 9, lambda: True) == ["a1"]
    assert taken(backlog, 9) == ["b1", "a2", "a3"]


@pytest.fixture
def leader():
    return Leader()


class Leader:
    """The real feeds, on a cache that the test fills."""

    def __init__(self):
        self.core = Driver(with_default_namespaces(cluster({"a": 1, "b": 1}, 1, 2)), checked=False)
        self.take_over()

    def take_over(self, pods=(), nodes=()):
        self.watchers = Watchers(SimpleNamespace(), ["hivedscheduler"], lambda: None)
        self.cache, self.feed = self.watchers.caches[PODS], self.watchers.pod_feed
        for each in pods:
            self.cache._store(each)
        for each in nodes:
            self.watchers.caches[NODES]._store(msgspec.convert(each, Node))
        self.feed.follow(self.core.state)
        self.feed.lead(self.core.state)
        self.settle()

    def store(self, manifest, namespace, **meta):
        name = manifest["metadata"]["name"]
        manifest["metadata"] |= {"namespace": namespace, "uid": name} | meta
        self.cache._store(msgspec.convert(manifest, Pod))

    def create(self, name, team, namespace, user="", **options):
        self.store(hived_pod(name, team, 1, labels={USER: user}, **options), namespace)

    def queued(self):
        return {uid for uid, pod in self.core.state.pods.items() if pod.gang}

    def round(self):
        draft = Draft(self.core.state, self.core.now_ms)
        more = self.feed.feed(draft, OBJECTS_PER_ROUND)
        draft.keep()
        return more

    def settle(self):
        while self.round():
            pass

    def knows(self, name):
        return name in self.core.state.pods


FLOOD = 2 * OBJECTS_PER_ROUND + 1


def test_a_flood_does_not_delay_another_team_of_the_same_namespace(leader):
    for number in range(FLOOD):
        leader.create(f"flood-{number}", "a", "shared")
    leader.create("other", "b", "shared")
    assert leader.round() and leader.knows("other")


def test_a_flood_of_deletions_delays_only_what_may_depend_on_them(leader):
    for number in range(FLOOD):
        leader.create(f"flood-{number}", "a", "a")
    leader.settle()
    for key in list(leader.cache.objects):
        leader.cache._remove(key)
    leader.create("other", "b", "b")
    leader.create("successor", "a", "a")
    leader.store(hived_pod("bound", "b", 1, nodeName="r0-n0"), "b")
    assert leader.round()
    assert leader.knows("other") and not leader.knows("successor") and not leader.knows("bound")
    leader.settle()
    assert set(leader.core.state.pods) == {"other", "successor", "bound"}


@pytest.mark.parametrize("fails_over", [False, True])
def test_pods_have_a_share_of_the_queue_for_each_team_and_user(leader, monkeypatch, fails_over):
    monkeypatch.setattr(shares, "MAX_POD_GANGS", 32)
    leader.create("gang-0", "a", "a", "alice", gang="gang", members=[1, 1])
    for number in range(40):
        leader.create(f"alice-{number}", "a", "a", "alice")
    leader.settle()
    assert len(leader.queued()) == 18
    refused = leader.core.state.pods["alice-17"].info.problem
    assert words(refused.message).startswith("alice has used up its share of the queue")

    for number in range(40):
        leader.create(f"stranger-{number}", "b" if number % 2 else f"made-up-{number}", "a")
    leader.create("gang-1", "a", "a", "alice", gang="gang", members=[1, 1])
    leader.create("amir", "a", "a", "amir")
    leader.create("bob", "b", "b")
    leader.settle()
    assert leader.queued() >= {"gang-1", "bob"} and len(leader.core.state.gangs) < 32

    if fails_over:
        leader.take_over(list(leader.cache.objects.values()))
    for key in list(leader.cache.objects):
        if key[1].startswith("stranger") or key[1] in ("alice-0", "alice-1", "alice-2"):
            leader.cache._remove(key)
    leader.settle()
    assert leader.queued() >= {"amir", "alice-17"} and "alice-39" not in leader.queued()


def show_running(leader, **meta):
    options = {"annotations": {ISOLATION: "0"}, "terminationGracePeriodSeconds": 0}
    manifest = hived_pod("forced", "a", 1, nodeName="r0-n0", **options)
    running = {"containerID": "containerd://" + "f" * 64, "state": {"running": {}}}
    manifest["status"] = {"containerStatuses": [{"name": "main"} | running]}
    leader.store(manifest, "a", **meta)


@pytest.mark.parametrize("was_terminating", [False, True])
@pytest.mark.parametrize("successor", ["none", "saw it", "saw it between terms", "starts later"])
async def test_a_pod_deleted_by_force_keeps_its_gpus_whoever_leads(
    leader, monkeypatch, successor, was_terminating
):
    monkeypatch.setattr(forced_deletions, "KILL_SECONDS", 0.05)
    deleted = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
    show_running(leader, **deleted if was_terminating else {})
    leader.settle()
    if successor == "saw it between terms":
        leader.feed.follow(leader.core.state)
    show_running(leader, **deleted, deletionGracePeriodSeconds=0)
    leader.cache._remove(("a", "forced"))
    if successor != "saw it between terms":
        leader.settle()
    if successor == "starts later":
        leader.take_over()
    elif successor != "none":
        leader.feed.follow(leader.core.state)
        leader.feed.lead(leader.core.state)
    leader.settle()
    assert leader.core.state.pods["forced"].gpus == (0,)
    await asyncio.sleep(0.1)
    leader.settle()
    assert not leader.knows("forced")


@pytest.mark.parametrize(
    ("gap", "runtime", "is_held"),
    [
        ("in the watch", "", True),
        ("between replicas", "containerd://1.7.24", True),
        ("between replicas", "", False),
    ],
)
async def test_a_pod_that_went_unwatched_may_have_been_deleted_by_force(
    leader, monkeypatch, gap, runtime, is_held
):
    monkeypatch.setattr(forced_deletions, "KILL_SECONDS", 0.05)
    show_running(leader)
    leader.settle()
    if gap == "in the watch":
        leader.cache._remove(("a", "forced"))
    else:
        status = {"nodeInfo": {"containerRuntimeVersion": runtime}}
        leader.take_over(nodes=[{"metadata": {"name": "r0-n0", "uid": "n"}, "status": status}])
    leader.settle()
    assert leader.knows("forced") is is_held
    await asyncio.sleep(0.1)
    leader.settle()
    assert not leader.knows("forced")
