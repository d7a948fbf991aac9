"""The planner's economy: bounded rounds, no needless attempts, and faults kept to one gang."""

import pytest

from controlplane import events as e
from controlplane import planner
from controlplane.draft import Draft
from controlplane.policy import dispatch
from controlplane.shapes import NodeRule, NodeTerm, PodShape, Requirement
from tests.controlplane.clusters import cluster
from tests.controlplane.driver import Driver, decisions, spec_of


@pytest.fixture
def attempts(monkeypatch):
    tried, start = [], dispatch.start_in_own_cells

    def counted(draft, demand, ahead):
        tried.append(demand.spec.name)
        if demand.spec.name == "cursed":
            raise RuntimeError("a bug")
        return start(draft, demand, ahead)

    monkeypatch.setattr(dispatch, "start_in_own_cells", counted)
    return tried


def test_a_waiting_gang_is_tried_again_only_when_its_team_has_room(attempts):
    core = Driver(cluster({"a": 1, "b": 1}))
    core.submit("running", "a", [8])
    for n in range(20):
        core.submit(f"waiting{n}", "a", [8])
    core.submit("elsewhere", "b", [8])
    core.finish("elsewhere")
    core.wait(3600)
    assert attempts == ["running", "waiting0", "elsewhere"]
    core.finish("running")
    assert attempts[3:] == ["waiting0", "waiting1"]


def test_a_round_stops_and_the_next_goes_on():
    core = Driver(cluster({"a": 128}, racks=16, nodes=8), checked=False)
    draft = Draft(core.state, core.now_ms)
    for n in range(1024):
        draft.emit(e.GangArrived(core.now_ms, f"j{n}", spec_of(f"j{n}", "a", [1], job=True)))
    assert core.planner.decide(draft)
    assert len(decisions(draft.keep())) < 1024
    core.round()
    assert len(core.state.slots) == 1024


def test_a_bug_that_one_gang_sets_off_does_not_stop_the_others(attempts):
    core, faults = Driver(cluster({"a": 2})), []
    core.planner = planner.Planner(report_fault=lambda name, error: faults.append(name))
    core.submit("cursed", "a", [8], job=True)
    assert decisions(core.submit("fine", "a", [8], job=True)) == ["place fine"]
    assert faults == ["cursed"]


def test_a_head_with_a_selector_reserves_its_own_node_and_no_other():
    core = Driver(cluster({"a": 2}))
    core.set_node("r0-n0", labels={"disk": "fast"})
    core.submit("running", "a", [1])
    rule = NodeRule((NodeTerm((Requirement("disk", "Exists"),)),))
    core.submit_spec(spec_of("head", "a", [8]), shape=PodShape(8, node_rules=(rule,)))
    core.submit("later", "a", [1])
    assert core.where("later") == ["r0-n1"]
    assert decisions(core.finish("running")) == ["place head"]


def test_a_head_that_cannot_use_its_reserved_cells_once_they_are_free_gives_them_up():
    core = Driver(cluster({"a": 2}))
    core.submit("running", "a", [8])
    core.submit("head", "a", [8, 8], cpu=80)
    assert decisions(core.submit("later", "a", [1])) == []
    core.add_foreign("web", "r0-n1", shape=PodShape(requests=(("cpu", 40_000),)))
    assert decisions(core.finish("running")) == ["place later"]


@pytest.mark.parametrize("opportunistic", [False, True])
def test_sixteen_equals_take_turns_on_eight_gpus_and_nobody_is_evicted(opportunistic):
    core = Driver(cluster({"a": 1, "b": 0}, nodes=1, fairShare=True))
    left = [f"j{n}" for n in range(16)]
    for n, name in enumerate(left):
        team = "ab"[n % 2] if opportunistic else "a"
        core.submit(name, team, [1], opportunistic=opportunistic, user=f"user{n % 3}")
    while left:
        core.wait(100_000)
        running = [name for name in left if core.runs(name)]
        assert len(running) == min(8, len(left))
        left.remove(running[0])
        core.finish(running[0])
    assert not [said for said in decisions(core.log) if said.startswith("evict")]
