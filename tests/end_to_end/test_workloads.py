"""Each workload kind on the real API server. Stories run side by side, each in its own team."""

import asyncio
import itertools
import json
from pathlib import Path

import pytest
import yaml

from tests.support import operators as op
from tests.support.kubernetes import condition, waiting_message
from tests.support.objects import namespace, node, pod, rack_config
from tests.support.operators import PLUGINS, VOLCANO, template
from tests.support.shared import needs_shared
from tests.support.waiting import consistently, eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
GATES = [{"name": "example.com/quota"}]


class Team:
    """A namespace, and a virtual cluster of its name with racks of two 8-GPU nodes."""

    def __init__(self, kube, kubelet, name):
        self.kube, self.kubelet, self.name = kube, kubelet, name

    async def create(self, manifest):
        manifest["metadata"]["namespace"] = self.name
        return await self.kube.create(manifest)

    async def create_all(self, manifests):
        return [await self.create(each) for each in manifests]

    async def get(self, kind, name):
        return await self.kube.get(kind, name, self.name)

    async def patch(self, kind, name, body, subresource=""):
        return await self.kube.patch(kind, name, body, self.name, subresource)

    async def delete(self, kind, name):
        await self.kube.delete(kind, name, self.name)

    async def pods(self, prefix):
        pods = await self.kube.pods(self.name)
        return [pods[name] for name in sorted(pods) if name.startswith(prefix)]

    async def bound(self, prefix, count=1):
        async def check():
            pods = [p for p in await self.pods(prefix) if "deletionTimestamp" not in p["metadata"]]
            nodes = [each["spec"].get("nodeName") for each in pods]
            assert len(pods) == count, (self.name, prefix, nodes)
            assert all(nodes), (self.name, prefix, list(map(waiting_message, pods)))
            return pods

        return await eventually(check)

    async def waiting(self, prefix, words="", count=1):
        """So many pods are told why they wait, and none of that name is bound."""

        async def check():
            pods = await self.pods(prefix)
            if any("nodeName" in each["spec"] for each in pods):
                pytest.fail(f"a pod {prefix} of {self.name} is bound")
            told = [waiting_message(p) for p in pods if not p["spec"].get("schedulingGates")]
            assert [bool(text) and words in text for text in told] == [True] * count, (prefix, told)
            return pods

        return await eventually(check)

    async def event(self, reason, words=""):
        async def check():
            events = await self.kube.list("Event", self.name)
            return [e for e in events if e["reason"] == reason and words in e["message"]]

        return await eventually(check)

    async def cpu_node(self):
        """A node without GPUs, with 4 CPUs. Gives the pod fields that select it."""
        labels = {"kept-for": self.name, "rack": f"cpu-{self.name}"}
        taints = [{"key": self.name, "effect": "NoSchedule"}]
        await self.kube.create(node(f"cpu-{self.name}", 0, cpu="4", labels=labels, taints=taints))
        tolerations = [{"key": self.name, "operator": "Exists"}]
        return {"nodeSelector": {"kept-for": self.name}, "tolerations": tolerations}


def rack_of(bound_pod):
    return bound_pod["spec"]["nodeName"].partition("-n")[0]


@pytest.fixture
def teams(kube, kubelet, serve):
    async def start(racks_by_team, **settings):
        racks = sum(racks_by_team.values())
        config = rack_config({}, racks, **settings)
        config["virtualClusters"] = {
            name: {"virtualCells": [{"cellType": "RACK", "cellNumber": count}]}
            for name, count in racks_by_team.items()
        }
        places = itertools.product(range(racks), range(2))
        nodes = [node(f"r{rack}-n{index}", labels={"rack": f"r{rack}"}) for rack, index in places]
        await kube.create_all([*nodes, *map(namespace, racks_by_team)])
        return await serve(config), {name: Team(kube, kubelet, name) for name in racks_by_team}

    return start


@pytest.fixture
def tell(teams):
    """Runs stories, each given its team, and returns the replica and the teams by story."""

    async def run(*stories, racks=None, **settings):
        names = {story: story.__name__.replace("_", "-")[:50].strip("-") for story in stories}
        sizes = {name: (racks or {}).get(story, 1) for story, name in names.items()}
        replica, made = await teams(sizes, **settings)
        async with asyncio.TaskGroup() as tasks:
            for story in stories:
                tasks.create_task(story(made[names[story]]))
        return replica, {story: made[name] for story, name in names.items()}

    return run


def full_rack(name, **spec):
    return op.job(name, 2, template(8), **spec)


async def a_job_starts_whole_or_not_at_all(team):
    await team.create(pod("blocker", 1))
    await team.bound("blocker")
    await team.create(full_rack("train"))
    await team.waiting("train", count=2)
    await team.delete("Pod", "blocker")
    first, _ = await team.bound("train", 2)
    await team.delete("Pod", first["metadata"]["name"])
    await team.kube.gone(first["metadata"]["name"], namespace=team.name)
    await team.bound("train", 2)


async def a_work_queue_is_no_gang(team):
    await team.create(op.job("queue", 9, template(8), completionMode="NonIndexed", parallelism=3))

    async def two_run():
        return sorted("nodeName" in p["spec"] for p in await team.pods("queue")) == [0, 1, 1]

    await eventually(two_run)


async def quota_ends_with_the_pods(team):
    await team.create(full_rack("suspended"))
    await team.bound("suspended", 2)
    await team.create(full_rack("scaled"))
    await team.patch("Job", "suspended", {"spec": {"suspend": True}})
    await team.bound("scaled", 2)
    await team.create(full_rack("deleted"))
    await team.patch("Job", "scaled", {"spec": {"parallelism": 0}})
    await team.bound("deleted", 2)
    await team.create(full_rack("last"))
    await team.delete("Job", "deleted")
    await team.bound("last", 2)


async def a_name_is_used_again(team):
    await team.create(full_rack("train"))
    await team.bound("train", 2)
    await team.delete("Job", "train")
    again = await team.create(full_rack("train"))

    async def new_pods_run():
        owners = [p["metadata"]["ownerReferences"][0]["uid"] for p in await team.bound("train", 2)]
        return owners == [again["metadata"]["uid"]] * 2

    await eventually(new_pods_run)
    await consistently(new_pods_run, 0.5)


async def gates_keep_a_gang_short(team):
    await team.create(op.job("gated", 2, template(8, schedulingGates=GATES)))

    async def both_exist():
        pods = await team.pods("gated")
        return len(pods) == 2 and pods

    first, second = await eventually(both_exist)
    await ungate(team, first)
    await team.waiting("gated", "1 of the 2 pods needed is gated by example.com/quota")
    await team.create(full_rack("passing"))
    await team.bound("passing", 2)
    await team.delete("Job", "passing")
    still = await team.get("Pod", second["metadata"]["name"])
    assert condition(still, "PodScheduled") == condition(second, "PodScheduled")
    await ungate(team, second)
    await team.bound("gated", 2)


async def ungate(team, gated):
    await team.patch("Pod", gated["metadata"]["name"], {"spec": {"schedulingGates": None}})


async def a_higher_class_preempts_unless_it_never_does(team):
    for name, policy in (("urgent", "PreemptLowerPriority"), ("polite", "Never")):
        made = op.manifest("scheduling.k8s.io/v1", "PriorityClass", name, None)
        del made["spec"]
        await team.create(made | {"value": 100_000, "preemptionPolicy": policy})
    await team.create_all([pod("low-0", 8), pod("low-1", 8)])
    await team.bound("low", 2)
    await team.create(pod("polite", 8, priorityClassName="polite"))
    await team.waiting("polite")
    await team.bound("low", 2)
    await team.delete("Pod", "polite")
    await team.create(op.job("urgent", 2, template(8, priorityClassName="urgent")))
    await team.bound("urgent", 2)
    assert await team.pods("low") == []


async def a_faulty_manifest_gets_warnings(team):
    request = f"{{virtualCluster: {team.name}, priority: 1, leafCellNumber: 1}}"
    annotations = {"hivedscheduler.microsoft.com/pod-scheduling-spec": request}
    await team.create(pod("twice", 1, annotations=annotations))
    await team.event("SchedulingWarning", "NVIDIA_VISIBLE_DEVICES")
    await team.event("SchedulingWarning", "device plugin")
    elsewhere = {"schedulerName": "default-scheduler", "nodeName": "elsewhere"}
    await team.create(pod("unasked", annotations=annotations, **elsewhere))
    await team.event("SchedulingWarning", "without asking")


async def test_jobs_under_the_real_controllers(controllers, tell):
    replica, told = await tell(
        a_job_starts_whole_or_not_at_all,
        a_work_queue_is_no_gang,
        quota_ends_with_the_pods,
        a_name_is_used_again,
        gates_keep_a_gang_short,
        a_higher_class_preempts_unless_it_never_does,
        a_faulty_manifest_gets_warnings,
    )
    team = told[quota_ends_with_the_pods]
    await replica.stop()
    await team.delete("Job", "last")
    await team.create(full_rack("after"))
    await replica.restart()
    await team.bound("after", 2)


async def test_with_the_flag_off_gates_still_start_no_part_of_a_gang(teams):
    _, made = await teams({"a": 1}, schedulingGates=False)
    team = made["a"]
    job = await team.create(full_rack("train"))
    _, gated = await team.create_all(
        [op.job_pod(job, 0), op.job_pod(job, 1, schedulingGates=GATES)]
    )
    (free, _) = await team.waiting("train", "1 of the 2 pods")
    assert "gated" not in waiting_message(free)
    await ungate(team, gated)
    await team.bound("train", 2)


async def phase_is(team, version, name, phase):
    async def check():
        status = (await team.get(f"{version}/PodGroup", name)).get("status", {})
        return status.get("phase") == phase and status

    return await eventually(check)


async def half_gangs(team, version, order):
    await team.create_all(op.pod_group(version, name, 2) for name in "ab")
    await team.create_all(pod(name, 8, **op.in_group(version, name[0])) for name in order.split())
    one, *_ = await eventually(
        lambda: team.kube.list("Pod", team.name, fieldSelector="spec.nodeName!=")
    )
    first, second = "ab" if one["metadata"]["name"][0] == "a" else "ba"
    await phase_is(team, version, first, "Running")
    await team.waiting(second, count=2)
    for gang in (first, second):
        for each in await team.bound(gang, 2):
            await team.kube.set_phase(each["metadata"]["name"], "Succeeded", team.name)
    ended = await phase_is(team, version, second, "Finished" if version == PLUGINS else "Completed")
    assert ended["succeeded"] == 2


async def volcano_half_gangs(team):
    await half_gangs(team, VOLCANO, "a0 b0 a1 b1")


async def plugins_half_gangs(team):
    await half_gangs(team, PLUGINS, "a0 b0 b1 a1")


async def whole_gangs_one_after_the_other(team):
    await half_gangs(team, VOLCANO, "a0 a1 b0 b1")


async def a_group_comes_late_and_is_made_again(team):
    joins = op.in_group(PLUGINS, "train")
    await team.create_all([pod("train-0", 8, **joins), pod("train-1", 8, **joins)])
    await team.waiting("train", "waiting for its PodGroup train", 2)
    await team.create(op.pod_group(PLUGINS, "train", 2))
    await team.bound("train", 2)
    for name in ("train-0", "train-1"):
        await team.kube.delete("Pod", name, team.name, grace=0)
        await team.create(pod(name, 8, **joins))
        await team.bound("train", 2)
        await team.delete(f"{PLUGINS}/PodGroup", "train")
        await team.create(op.pod_group(PLUGINS, "train", 2))
    await team.create(pod("later", 1))
    await team.waiting("later")
    await team.bound("train", 2)


async def a_new_owner_under_an_old_group_is_a_new_gang(team):
    await team.create(op.pod_group(PLUGINS, "train", 2))
    source = template(5, **op.in_group(PLUGINS, "train"))
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "train"}}
    old = await team.create(owner)
    team.kubelet.hold_terminating("old-0")
    await team.create_all(op.pod_from(source, f"old-{index}", old) for index in range(2))
    await team.bound("old", 2)
    await team.delete("ConfigMap", "train")
    new = await team.create(owner)
    await team.kube.gone("old-1", namespace=team.name)
    await team.create_all(op.pod_from(source, f"new-{index}", new) for index in range(2))
    await team.waiting("new", "needs 2", 2)
    team.kubelet.release("old-0")
    await team.bound("new", 2)


async def a_gated_pod_is_an_extra_or_is_blamed(team):
    joins = op.in_group(VOLCANO, "g")
    await team.create(op.pod_group(VOLCANO, "g", 3))
    gated = await team.create(pod("g-gated", 4, schedulingGates=GATES, **joins))
    await team.create_all([pod("g-free-0", 4, **joins), pod("g-free-1", 4, **joins)])

    async def blames_the_gate():
        (said,) = (await phase_is(team, VOLCANO, "g", "Inqueue")).get("conditions") or [{}]
        return said.get("reason") == "NotEnoughTasks" and "example.com/quota" in said["message"]

    await eventually(blames_the_gate)
    await team.event("Unschedulable", "example.com/quota")
    await team.patch(f"{VOLCANO}/PodGroup", "g", {"spec": {"minMember": 2}})
    await team.bound("g-free", 2)
    await ungate(team, gated)
    await team.bound("g-", 3)


async def pytorch_waits_for_volcanos_phase(team):
    theirs = template(4, schedulerName="volcano")
    other = await team.create(op.pytorch_job("other", 1, theirs))
    await team.create(op.pod_group(VOLCANO, "other", 2, other))
    job = await team.create(op.pytorch_job("torch", 3, template(4)))
    await team.create(op.pod_group(VOLCANO, "torch", 4, job))
    await phase_is(team, VOLCANO, "torch", "Inqueue")
    joins = op.in_group(VOLCANO, "torch")
    await team.create_all(op.pytorch_pod(job, "worker", index, **joins) for index in range(3))
    await team.waiting("torch", "of the 4 pods", 3)
    await team.create(op.pytorch_pod(job, "master", **joins))
    await team.bound("torch", 4)
    await phase_is(team, VOLCANO, "torch", "Running")
    assert "status" not in await team.get(f"{VOLCANO}/PodGroup", "other")


async def a_jobset_holds_room_for_later_jobs(team):
    ready = {"dependsOn": [{"name": "lead", "status": "Ready"}]}
    parts = [
        op.replicated_job("lead", 1, 1, template(8)),
        op.replicated_job("work", 2, 2, template(2), **ready),
    ]
    parent = await team.create(op.jobset("set", parts))
    await team.create(op.jobset_job(parent, "lead"))
    await team.bound("set-lead")
    await team.create(pod("rival", 1))
    await team.waiting("rival")
    await team.create_all(op.jobset_job(parent, "work", index) for index in range(2))
    await team.bound("set", 5)


async def start_mpi_workers(team, name="mpi"):
    """With room held for a launcher that needs most of a node, which a rival wants too."""
    small_node = await team.cpu_node()
    job = await team.create(op.mpi_job(name, 2, template(8), template(cpu=3, **small_node)))
    await team.create(op.pod_group(PLUGINS, name, 3, job))
    await team.create(pod("early", cpu=2, **small_node))
    await team.bound("early")
    await team.create_all(op.mpi_workers(job, **op.in_group(PLUGINS, name)))
    await team.waiting(f"{name}-worker", count=2)
    await team.delete("Pod", "early")
    await team.bound(f"{name}-worker", 2)
    await team.create(pod("rival", cpu=2, **small_node))
    await team.waiting("rival")


async def the_launcher_keeps_its_place(team):
    await start_mpi_workers(team)


async def a_launcher_never_comes(team):
    await start_mpi_workers(team)


async def a_suspended_mpi_job_frees_it(team):
    await start_mpi_workers(team)
    await team.patch("MPIJob", "mpi", {"spec": {"runPolicy": {"suspend": True}}})
    await team.bound("rival")
    await team.bound("mpi-worker", 2)


async def an_mpi_job_at_startup(team):
    job = await team.create(op.mpi_job("mpi", 2, template(8), template(cpu=1), waits=False))
    await team.create_all(op.mpi_workers(job))
    await team.waiting("mpi", "of the 3 pods", 2)
    await team.create(op.mpi_launcher_job(job))
    await team.bound("mpi", 3)


async def start_leader(team, parent):
    spec = {"selector": {"matchLabels": {op.LWS + "worker-index": "0"}}}
    spec["template"] = op.lws_template(parent, 0)
    await team.create(op.manifest("apps/v1", "StatefulSet", "lws", spec, parent))


async def start_workers(team, parent, leader, **pod_spec):
    await eventually(lambda: is_absent(team, "StatefulSet", "lws-0"))
    await team.create(
        op.lws_worker_set(parent, leader | {"apiVersion": "v1", "kind": "Pod"}, **pod_spec)
    )
    return await team.bound("lws-0", parent["spec"]["leaderWorkerTemplate"]["size"])


async def is_absent(team, kind, name):
    return await team.get(kind, name) is None


async def a_ready_leader_and_a_group_restart(team):
    await team.create(pod("blocker", 1))
    await team.bound("blocker")
    parent = await team.create(op.lws("lws", 3, template(8), template(cpu=1), policy="LeaderReady"))
    await start_leader(team, parent)
    await team.waiting("lws-0")
    await team.delete("Pod", "blocker")
    (leader,) = await team.bound("lws-0")
    await team.create(pod("rival", 1))
    await team.waiting("rival")
    await start_workers(team, parent, leader)
    await team.delete("Pod", "rival")

    await team.delete("Pod", "lws-0")

    async def successor():
        found = await team.get("Pod", "lws-0") or leader
        is_new = found["metadata"]["uid"] != leader["metadata"]["uid"]
        return is_new and "nodeName" in found["spec"] and found

    await start_workers(team, parent, await eventually(successor))


async def an_exclusive_group_follows_its_leader(team):
    parent = await team.create(op.lws("lws", 3, template(2), template(), exclusive_topology="rack"))
    await start_leader(team, parent)
    (leader,) = await team.bound("lws-0")
    pods = await start_workers(team, parent, leader, nodeSelector={"rack": rack_of(leader)})
    await team.create(op.lws_leader(parent, group=1))
    (other,) = await team.bound("lws-1")
    assert {rack_of(each) for each in pods} == {rack_of(leader)} != {rack_of(other)}


async def subgroups_without_the_leader(team):
    leads = template(cpu=1, **await team.cpu_node())
    options = {"policy": "LeaderReady", "subgroup_exclusive_topology": "rack"}
    made = op.lws("lws", 7, template(2), leads, subgroups=(2, "LeaderExcluded"), **options)
    parent = await team.create(made)
    leader = await team.create(op.lws_leader(parent))
    await team.bound("lws-0")
    for index in range(1, 7):
        await team.create(op.pod_from(op.lws_template(parent, index), f"lws-0-{index}", leader))
    racks = [rack_of(each) for each in await team.bound("lws-0", 7)]
    assert racks[0] == f"cpu-{team.name}"
    assert racks[1::2] == racks[2::2]
    assert len(set(racks)) == 4


async def a_rolling_update_with_a_surge(team):
    async def start(parent, group, revision):
        leader = await team.create(op.lws_leader(parent, group, revision=revision))
        for index in range(1, parent["spec"]["leaderWorkerTemplate"]["size"]):
            source = op.lws_template(parent, index, group, revision)
            await team.create(op.pod_from(source, f"lws-{group}-{index}", leader))

    await start(await team.create(op.lws("lws", 2, template(4))), 0, "r1")
    await team.bound("lws-0", 2)
    larger = {"spec": {"leaderWorkerTemplate": {"size": 3}}}
    await start(await team.patch("LeaderWorkerSet", "lws", larger), 1, "r2")
    await team.waiting("lws-1", count=3)
    await team.bound("lws-0", 2)
    await team.delete("Pod", "lws-0")
    await team.bound("lws-1", 3)


@needs_shared
async def test_operators_kinds_with_their_real_crds(
    kube, cluster, show_log, tell, new_database, cellwright
):
    await op.install_real_crds(kube)
    controllers = show_log(cluster.start_controllers())  # only now, so that it knows the kinds
    try:
        replica, told = await tell(
            volcano_half_gangs,
            plugins_half_gangs,
            whole_gangs_one_after_the_other,
            a_group_comes_late_and_is_made_again,
            a_new_owner_under_an_old_group_is_a_new_gang,
            a_gated_pod_is_an_extra_or_is_blamed,
            pytorch_waits_for_volcanos_phase,
            a_jobset_holds_room_for_later_jobs,
            the_launcher_keeps_its_place,
            a_launcher_never_comes,
            a_suspended_mpi_job_frees_it,
            an_mpi_job_at_startup,
            a_ready_leader_and_a_group_restart,
            an_exclusive_group_follows_its_leader,
            subgroups_without_the_leader,
            a_rolling_update_with_a_surge,
            racks={an_exclusive_group_follows_its_leader: 2, subgroups_without_the_leader: 3},
        )
        await replica.stop()
        await replica.restart()
        await the_launcher_comes_and_is_retried(told[the_launcher_keeps_its_place])

        config = yaml.safe_load(replica.config_file.read_text())
        replica.write_config(config | {"cellwright": {"lateMemberSeconds": 1}})
        await told[a_launcher_never_comes].event("ReservationExpired", "launcher")
        await told[a_launcher_never_comes].bound("rival")

        before = await running_gangs(cellwright, replica)
        assert len(before["subgroups-without-the-leader/lws-0"]) >= 4
        await replica.restart(new_database())
        del before[suspended := "a-suspended-mpi-job-frees-it/mpi"]

        async def all_is_as_before():  # once the places found anew for late members have expired
            after = await running_gangs(cellwright, replica)
            assert {f"{suspended}-worker-{n}" for n in range(2)} == after.keys() - before.keys()
            return before.items() <= after.items()

        await eventually(all_is_as_before)
    finally:
        controllers.stop()


async def the_launcher_comes_and_is_retried(team):
    await team.waiting("rival")
    job = await team.get("MPIJob", "mpi")
    await team.create(op.mpi_launcher_job(job, **op.in_group(PLUGINS, "mpi")))
    (launcher,) = await team.bound("mpi-launcher")
    await team.delete("Pod", launcher["metadata"]["name"])
    await team.kube.gone(launcher["metadata"]["name"], namespace=team.name)
    await team.bound("mpi-launcher")
    await team.waiting("rival")


async def running_gangs(cellwright, replica):
    """The nodes and GPUs of each gang that runs in its team's own cells."""
    done = await asyncio.to_thread(
        cellwright, "replay", "--database-url", replica.database_url, "--verify", "--json"
    )
    assert done.returncode == 0, done.stderr
    return {
        gang["name"]: gang["placement"]
        for gang in json.loads(done.stdout)["gangs"]
        if gang["state"] == "running" and not gang["borrowed"]
    }


@needs_shared
async def test_the_examples_are_valid_for_the_real_crds(kube):
    await op.install_real_crds(kube)
    for name in (
        "indexed-job",
        "podgroup",
        "volcano-podgroup",
        "jobset",
        "pytorchjob",
        "mpijob",
        "leaderworkerset",
    ):
        for each in yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text()):
            path = (await kube.resource(f"{each['apiVersion']}/{each['kind']}")).path("default")
            made = await kube.request("POST", path, each, dryRun="All", fieldValidation="Strict")
            assert made["kind"] == each["kind"]
