from controlplane.explain.forecast import Estimate, dry_run, estimates, future
from controlplane.model.windows import Maintenance, Period, Repeat, Window
from controlplane.windows import requests
from tests.controlplane.clusters import cluster
from tests.controlplane.driver import Driver, spec_of
from tests.controlplane.lending import lend, shares

HOUR = 3600


def maintain(core, node, after, lasts, repeat=None):
    span = (core.now_ms + after * 1000, core.now_ms + (after + lasts) * 1000)
    repeat = repeat and Repeat(Period(repeat), "UTC", span)
    window = Window(f"m-{node}", *span, Maintenance((node,)), repeat=repeat)
    core.round(lambda draft: requests.plan(draft, window))


def starts_in(core, team):
    found = estimates(core.state, team, core.now_ms)
    return {k: (v.start_ms - core.now_ms) // 1000 if v.start_ms else None for k, v in found.items()}


def test_estimates_count_on_a_loan_and_on_its_end():
    core = Driver(cluster({"a": 2, "b": 0}))
    lend(core, "a", "b", 1, HOUR, 2 * HOUR)
    core.submit("first", "b", [8], job=True, max_runtime_seconds=600)
    core.submit("second", "b", [8], job=True)
    assert starts_in(core, "b") == {"first": HOUR, "second": HOUR + 600}
    core.wait(HOUR)
    assert core.runs("first")
    asked = dry_run(core.state, spec_of("whole", "a", [8, 8]), core.now_ms)
    assert asked.estimate == Estimate(core.now_ms + 2 * HOUR * 1000)


def test_a_gang_that_misses_a_loan_is_estimated_for_its_next_repeat():
    core = Driver(cluster({"a": 1, "b": 1}))
    core.submit("own", "b", [8], job=True, max_runtime_seconds=50 * HOUR)
    lend(core, "a", "b", 1, HOUR, HOUR, repeat="daily")
    core.submit("big", "b", [8, 8], job=True)
    assert starts_in(core, "b") == {"big": 73 * HOUR}


def test_an_estimate_counts_on_maintenance():
    core = Driver(cluster({"a": 1}, nodes=1))
    maintain(core, "r0-n0", HOUR, HOUR)
    core.submit("long", "a", [8], job=True, max_runtime_seconds=2 * HOUR)
    assert starts_in(core, "a") == {"long": 2 * HOUR}
    core.wait(2 * HOUR - 1)
    assert not core.runs("long")
    core.wait(1)
    assert core.runs("long")


def test_windows_that_repeat_for_ever_do_not_keep_a_forecast_going():
    core = Driver(cluster({"a": 1, "b": 1, "c": 0}, nodes=3))
    maintain(core, "r0-n2", HOUR, HOUR, "daily")
    lend(core, "b", "c", 1, HOUR, HOUR, repeat="daily")
    core.submit("endless", "a", [8], job=True)
    core.submit("waits", "a", [8], job=True)
    why = estimates(core.state, "a", core.now_ms)["waits"].why_unknown
    assert why == "it waits for jobs that declare no runtime (1 job, running or ahead)"


def test_a_gang_that_will_only_borrow_is_not_said_to_run_before_it_does():
    core = Driver(cluster({"a": 1, "b": 1}))
    core.submit("endless", "a", [8], job=True)
    core.submit("other", "b", [8], job=True, max_runtime_seconds=HOUR)
    maintain(core, "r0-n0", 9 * HOUR, HOUR)  # with a window, other teams' ends are played too
    core.submit("bursts", "a", [8], job=True, burst=True)
    assert "starts on idle GPUs" in estimates(core.state, "a", core.now_ms)["bursts"].why_unknown
    core.wait(HOUR + 1)
    core.finish("other")
    assert "is running on" in estimates(core.state, "a", core.now_ms)["bursts"].why_unknown


def test_the_future_has_every_teams_gangs_and_leaves_no_trace():
    core = Driver(cluster({"a": 2, "b": 0}))
    lend(core, "a", "b", 1, HOUR, HOUR)
    core.submit("ends", "a", [8], job=True, max_runtime_seconds=600)
    core.submit("stays", "a", [8], job=True)
    core.submit("borrows", "b", [8], job=True)
    before = core.state.hash()
    with future(core.state, core.now_ms, core.now_ms + (HOUR + 1) * 1000) as reached:
        assert (reached, shares(core)) == (True, {"a": 8, "b": 8})
        assert [core.runs(name) for name in ("ends", "stays", "borrows")] == [False, True, True]
    with future(core.state, core.now_ms, core.now_ms + HOUR * 1000, lambda: False) as reached:
        assert not reached
    assert core.state.hash() == before


def test_during_maintenance_an_estimate_counts_on_other_teams_jobs():
    core = Driver(cluster({"a": 1, "b": 1}))
    maintain(core, "r0-n0", 0, 9 * HOUR)
    core.submit("theirs", "b", [8], job=True, max_runtime_seconds=HOUR)
    core.submit("ours", "a", [8], job=True)
    assert starts_in(core, "a") == {"ours": HOUR}
