import pytest
from msgspec.structs import replace

from controlplane.explain import waits
from controlplane.explain.forecast import dry_run, estimates
from controlplane.explain.waits import Explainer
from controlplane.planner.planner import Planner
from controlplane.policy.queueing.trial import try_now
from controlplane.wording.render import words
from tests.controlplane.clusters import cluster
from tests.controlplane.driver import Driver, spec_of


def test_a_gang_over_its_users_limit_reserves_nothing_even_if_no_reason_was_logged():
    core = Driver(cluster({"a": 1}, nodes=1, limits={"maxGpus": 8}))
    core.planner = Planner(explains=False)
    core.submit("running", "a", [1], job=True, user="ada")
    core.submit("limited", "a", [8], job=True, user="ada")
    assert core.gang("limited").wait is None
    assert core.why("limited").reason == "UserLimit"
    assert dry_run(core.state, spec_of("next", "a", [1], user="bob"), core.now_ms).wait is None


def told(core, name):
    return words(core.why(name).message)


def test_a_reason_follows_the_queue_and_names_who_has_the_gpus():
    core = Driver(cluster({"a": 1}, nodes=1))
    for name, gpus in (("one", 1), ("two", 2), ("bert", 4), ("x", 8), ("y", 8), ("z", 8)):
        core.submit(name, "a", [gpus])
    assert told(core, "z").endswith("in use: bert has 4, two has 2, one has 1; 2 jobs are ahead")
    core.finish("x", "y", "two")
    assert told(core, "z") == (
        "needs 1 whole node; a has no whole free node, only 3 free GPUs on partly used nodes; "
        "in use: bert has 4, one has 1"
    )


def test_a_holder_of_another_namespace_is_not_named():
    core = Driver(cluster({"a": 1}, nodes=1))
    core.submit("secret", "a", [8], job=True)
    core.submit_spec(replace(spec_of("mine", "a", [1], job=True), namespace="other"))
    assert told(core, "mine").endswith("in use: a job of another namespace has 8")


def test_a_gang_waits_only_for_the_victims_that_are_left():
    core = Driver(cluster({"a": 2}))
    core.submit("low", "a", [8, 8])
    core.submit("high", "a", [8, 8], priority=5)
    core.drain("low-0")
    assert told(core, "high").endswith("it waits for 1 pod to stop: default/low-1")


def test_a_member_without_a_place_is_told_what_is_free_now():
    core = Driver(cluster({"a": 2}))
    core.submit("ring", "a", [4], most=1, revisable=True)
    core.submit("other", "a", [8])
    core.submit("small", "a", [2])
    core.submit("ring", "a", [4, 4], only=[1], revisable=True)
    core.submit("tiny", "a", [1])
    assert "only 2 free GPUs" in words(core.gang("ring").wait.message)
    assert "only 1 free GPU in" in told(core, "ring")


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"job": True}, "submitted with --burst, it would start now by borrowing from 16 idle"),
        ({}, "if a had `burst: true`, it would start now by borrowing from 16 idle"),
        ({"burst": False}, None),
        ({"level": "production", "may_preempt": False}, None),
        ({"cpu": 200}, None),
    ],
)
def test_burst_is_suggested_only_where_it_would_start_the_job(fields, hint):
    core = Driver(cluster({"a": 1, "b": 2}, nodes=3))
    core.submit("first", "a", [8])
    core.submit("second", "a", [8], **fields)
    assert hint in told(core, "second") if hint else "burst" not in told(core, "second")


def test_a_list_tries_each_kind_once_and_shows_no_old_words_when_out_of_time(monkeypatch):
    core = Driver(cluster({"a": 1}, nodes=1), checked=False)
    for number in range(40):
        core.submit(f"j{number}", "a", [8 - number % 2], job=True)
    core.finish("j1")
    tries = []
    monkeypatch.setattr(waits, "try_now", lambda *a: tries.append(a) or try_now(*a))
    listed = Explainer(core.state, core.now_ms)
    assert all(listed.wait(core.gang(f"j{number}")) for number in range(2, 40))
    assert len(tries) == 2
    late = Explainer(core.state, core.now_ms, lambda: False).wait(core.gang("j5"))
    assert (late.reason, len(tries)) == ("NotEnoughGpus", 2)
    assert words(late.message).endswith("`cellwright explain` says more; 3 jobs are ahead")


@pytest.mark.parametrize(
    ("settings", "running", "waiting"),
    [
        ({}, {"pods": [8, 8]}, {}),
        ({"limits": {"maxGpus": 8}}, {"pods": [8], "opportunistic": True}, {}),
        ({}, {"pods": [7, 7], "cpu": 90}, {"pods": [1], "cpu": 10}),
        ({}, {"pods": [0], "cpu": 90}, {"pods": [0], "cpu": 90}),
    ],
    ids=["gpus", "limit", "cpu", "no gpus"],
)
def test_a_job_behind_a_teammate_is_told_that_it_declares_no_runtime(settings, running, waiting):
    core = Driver(cluster({"a": 2}, **settings))
    core.set_node("cpu-0")
    core.submit("mate", "a", job=True, **running)
    core.submit("mine", "a", job=True, **{"pods": [8]} | waiting)
    note = estimates(core.state, "a", core.now_ms)["mine"].why_unknown
    assert note == "it waits for jobs that declare no runtime (1 job, running or ahead)"


def test_beside_bad_hardware_an_estimate_says_whether_a_teammates_end_would_do():
    core = Driver(cluster({"a": 2}))
    core.submit("mate", "a", [8], job=True)
    core.set_node(next(name for name in core.nodes if name not in core.where("mate")), ready=False)
    core.submit("one", "a", [8], job=True)
    core.submit("both", "a", [8, 8], job=True)
    found = estimates(core.state, "a", core.now_ms)
    assert "declare no runtime" in found["one"].why_unknown
    assert found["both"].why_unknown == "it would still wait if every other job of a ended"


@pytest.mark.parametrize(("gpus", "nearest"), [(16, "2 pods"), (9, "1 pod"), (200, "8 pods")])
def test_a_pod_that_is_larger_than_a_node_is_told_the_nearest_size(gpus, nearest):
    core = Driver(cluster({"a": 8}, nodes=8))
    core.submit("wide", "a", [gpus], job=True)
    assert told(core, "wide").endswith(f"the nearest that fits is {nearest} of 8 GPUs")
