"""The planner's economy: bounded rounds, no needless attempts, and faults kept to one gang."""

import pytest

from controlplane import events as e
from controlplane import planner
from controlplane.draft import Draft
from tests.controlplane.clusters import cluster
from tests.controlplane.driver import Driver, decisions, spec_of


@pytest.fixture
def attempts(monkeypatch):
    tried, start = [], planner.start_in_own_cells

    def counted(draft, demand, ahead):
        tried.append(demand.spec.name)
        if demand.spec.name == "cursed":
            raise RuntimeError("a bug")
        return start(draft, demand, ahead)

    monkeypatch.setattr(planner, "start_in_own_cells", counted)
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
