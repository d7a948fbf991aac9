"""One team's input costs a round a bounded number of steps, and other teams a few rounds."""

from random import Random

import pytest
from msgspec.structs import replace

from controlplane.config.namespaces import with_default_namespaces
from controlplane.explain.forecast import dry_run, estimates
from controlplane.model import events as e
from controlplane.model.reasons import Reason
from controlplane.model.shapes import NodeRule, NodeTerm, PodShape
from controlplane.planner.attempts import SET_ASIDE_MS
from controlplane.planner.planner import Planner
from controlplane.state import budget
from controlplane.state.budget import CHECKS_PER_STEP, ROUND_STEPS, allowance
from controlplane.state.invariants import check_invariants
from controlplane.wording.render import words
from controlplane.wording.times import rfc3339
from tests.controlplane import awkward as a
from tests.controlplane.driver import spec_of


def settle(core, *inputs):
    """The steps of each round."""
    steps, more = a.one_round(core, *inputs)
    rounds = [steps]
    while more:
        steps, more = a.one_round(core)
        rounds.append(steps)
        assert len(rounds) < 100
    return rounds


@pytest.mark.parametrize("seed", range(8))
def test_awkward_input_neither_lengthens_a_round_nor_delays_another_team(seed):
    random, core = Random(seed), a.labelled_cluster(racks=8, share=64)
    core.reconfigure(with_default_namespaces(core.config))
    most = 2 * ROUND_STEPS + 2 * allowance(128, 256) // CHECKS_PER_STEP
    for turn in range(3):
        core.now_ms += 20_000
        inputs = list(map(a.arrival, a.awkward_gangs(random, f"x{turn}", 64)))
        inputs += a.awkward_pods(random, core, f"p{turn}")
        rounds = [a.one_round(core, *inputs, a.relabelling(core, turn))[0]]
        rounds.append(a.one_round(core, a.arrival(a.neighbour(f"b{turn}")))[0])
        while not core.runs(f"b{turn}"):
            rounds.append(a.one_round(core)[0])
            assert len(rounds) <= 4
        assert max(rounds) <= most
    check_invariants(core.state)


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        (a.apart("x", 65), "needs 65 different values of kubernetes.io/hostname"),
        (a.exclusive("x", 9), "needs 9 different values of rack"),
        (a.spread("x", 256), "room for at most 64 of its 256 pods"),
    ],
)
def test_counting_refuses_what_a_search_would_try_in_every_order(spec, why):
    core = a.labelled_cluster(racks=8, share=64)
    assert why in words(dry_run(core.state, spec, core.now_ms).wait.message)
    assert sum(settle(core, a.arrival(spec))) < 100
    assert why in words(core.gang("x").wait.message)


@pytest.mark.parametrize(
    ("spec", "nodes"),
    [
        (a.apart("x", 256), 256),
        (a.spread("x", 512, (a.HOST, a.ZONE)), 256),
        (a.exclusive("x", 16, 16, gpus=8), 256),
        (a.exclusive("x", 256, 1, a.HOST), 256),
        (a.in_cells("x", 256, PodShape(8)), 256),
        (
            a.alike(
                "x",
                64,
                PodShape(
                    8, node_rules=(a.on_nodes(f"r{12 + n // 16}-n{n % 16}" for n in range(2000)),)
                ),
            ),
            64,
        ),
    ],
)
def test_large_gangs_that_fit_start(spec, nodes):
    core = a.labelled_cluster(racks=16, share=256)
    settle(core, a.arrival(spec))
    assert len(core.where("x")) == nodes


def test_growth_that_takes_several_rounds_is_not_frozen_half_way():
    core = a.labelled_cluster(racks=4, share=64)
    rounds = settle(core, a.arrival(a.alike("x", 1, PodShape(1), most=16_384)))
    assert len(core.slots("x")) == 512
    assert len(rounds) > 1 and max(rounds) < 2 * ROUND_STEPS


def test_a_selector_that_matches_no_node_is_tested_once_for_all_who_share_it():
    core = a.labelled_cluster(racks=8, share=64)
    settle(core, *(a.arrival(a.misspelt(f"x{n}", n)) for n in range(300)))
    assert sum(settle(core, a.relabelling(core, 1))) < ROUND_STEPS


@pytest.mark.parametrize("fields", [{}, {"opportunistic": True}])
def test_the_end_of_a_long_queue_is_reached_though_every_round_voids_its_refusals(fields):
    core = a.labelled_cluster(racks=4, share=32)
    gangs = [
        *(a.greedy(f"x{n}", n, **fields) for n in range(150)),
        a.alike("last", 1, PodShape(1), **fields),
    ]
    a.one_round(core, *map(a.arrival, gangs))
    assert not core.runs("last")
    for turn in range(30):
        a.one_round(core, a.relabelling(core, turn))
        if core.runs("last"):
            break
    assert core.runs("last")


@pytest.mark.parametrize("fields", [{}, {"opportunistic": True}])
def test_a_flood_of_arrivals_does_not_keep_another_team_waiting(fields):
    core = a.labelled_cluster(racks=1, share=8)
    for turn in range(3):
        flood = (a.alike(f"x{turn}-{n}", 1, PodShape(8)) for n in range(1100))
        late = [a.neighbour("b", **fields)] if turn == 2 else []
        a.one_round(core, *map(a.arrival, (*flood, *late)))
    assert core.runs("b")
    settle(core)
    assert core.runs("x0-7") and not core.runs("x0-8")


def test_a_team_with_many_kinds_of_request_lets_a_later_team_start_in_the_same_round():
    core = a.labelled_cluster(racks=4, share=32)
    flood = (a.greedy(f"x{n}", n) for n in range(300))
    _, more = a.one_round(core, *map(a.arrival, (*flood, a.neighbour("b"))))
    assert more and core.runs("b")


@pytest.mark.parametrize("named", [lambda n: "b", lambda n: f"made-up-{n}"], ids=["b", "unknown"])
def test_pods_that_name_a_team_without_the_right_are_not_charged_to_it(named):
    core = a.labelled_cluster(racks=1, share=8)
    core.reconfigure(with_default_namespaces(core.config))
    for turn in range(4):
        flood = (spec_of(f"x{turn}-{n}", named(n), [8]) for n in range(1100))
        late = [a.arrival(a.neighbour("b"))] if turn == 3 else []
        a.one_round(core, *map(core.create, flood), *late)
    assert core.runs("b")
    settle(core)
    assert core.gang("x3-1099").wait.reason in (Reason.NOT_ALLOWED, Reason.UNKNOWN_TEAM)


def test_a_search_that_reaches_its_limit_says_so_and_is_repeated_later(monkeypatch):
    core = a.labelled_cluster(racks=4, share=64)
    with monkeypatch.context() as patch:
        patch.setattr(budget, "_DECISION_CHECKS", -6_300)
        settle(core, a.arrival(a.apart("x", 64)))
        assert core.gang("x").wait.reason is core.why("x").reason is Reason.SEARCH_LIMIT
    core.wait(10)
    assert core.runs("x")


def test_a_long_search_that_ended_a_term_is_not_repeated_by_the_next_leader(monkeypatch):
    core = a.labelled_cluster(racks=4, share=64)
    with monkeypatch.context() as patch:
        patch.setattr(budget, "_DECISION_CHECKS", -5_000)
        a.one_round(core, a.arrival(a.apart("x", 64)))
    assert isinstance(core.log[-1], e.GangSetAside)
    core.planner = Planner()
    settle(core, a.arrival(a.alike("small", 1, PodShape(0))))
    assert core.runs("small") and core.gang("x").wait.reason is Reason.SEARCH_LIMIT
    core.wait(SET_ASIDE_MS / 1000)
    assert core.runs("x")


@pytest.mark.parametrize(("groups", "values"), [(1, 30_000), (1000, 1_000)])
def test_a_pod_whose_rules_would_swell_the_log_is_refused(groups, values):
    core = a.labelled_cluster(racks=1, share=8)
    rule = NodeRule((NodeTerm(a.one_of(a.HOST, *(f"node-{n:05}" for n in range(values)))),))
    spec = replace(a.in_cells("x", groups, PodShape(1, node_rules=(rule,))), managed=False)
    events = core.submit_spec(spec, only=[0])
    assert sum(len(e.encode(event)) for event in events) < 20_000
    (pod,) = core.state.pods.values()
    assert pod.info.problem.reason is Reason.INVALID and "bytes" in words(pod.info.problem.message)


def test_extreme_times_reach_no_estimate_and_no_timer():
    core = a.labelled_cluster(racks=1, share=1)
    core.submit_spec(spec_of("x", "a", [8], max_runtime_seconds=2**63 - 1), grace_seconds=2**63 - 1)
    core.submit("behind", "a", [8])
    (estimate,) = estimates(core.state, "a", core.now_ms).values()
    assert "declare no runtime" in estimate.why_unknown
    core.submit("urgent", "a", [8], priority=9)
    assert core.state.pods[core.uids("x")[0]].info.grace_seconds < 2**31
    assert rfc3339(2**73).startswith("9999-")
