"""Why a gang waits."""

from collections.abc import Callable

from controlplane.model.quantity import format_resource
from controlplane.wording.compute import cores, size
from controlplane.wording.phrases import count_of


def _pods(pods: int, gpus: float, sku: str, whole_node: bool, alone: bool, unit: str = "") -> str:
    sku = f"{sku} " if sku else ""
    if whole_node:
        return count_of(pods, f"whole {sku}node")
    each = count_of(gpus, unit or f"{sku}GPU")
    if alone:
        return each if gpus <= 1 else f"{each} on one node"
    return f"{count_of(pods, 'pod')} of {each}"


def _gated(gated: int, needed: int, gates: str) -> str:
    verb = "is" if gated == 1 else "are"
    pods = count_of(needed, "pod")
    return f"{gated or 'some'} of the {pods} needed {verb} gated by {gates}"


def _over_limit(
    gpus: int, sku: str, user: str, limit: int, team: str, held: int = -1, unit: str = ""
) -> str:
    what = f"{unit}s" if unit else f"{sku} GPUs".lstrip()
    has = f", and has {held}" if held >= 0 else ""
    return f"needs {gpus} {what}; user {user} may run {limit} in {team}{has}"


def _room(
    owner: str, idle: bool, pods: int, whole_node: bool, scattered: int, unit: str = "GPU"
) -> str:
    free = "idle" if idle else "free"
    noun = f"whole {free} node" if whole_node else "such pod"
    room = "room for " * (not whole_node) + (count_of(pods, noun) if pods else f"no {noun}")
    where = "on partly used nodes" if whole_node else "in smaller gaps"
    rest = f", {'and' if pods else 'only'} {count_of(scattered, f'{free} {unit}')} {where}"
    return f"{owner} has {room}" + rest * bool(scattered)


def _fraction_room(owner: str, idle: bool, gpus: int, left: float, most: float) -> str:
    whole = f"{owner} has {count_of(gpus, 'idle GPU' if idle else 'free GPU')}"
    if not left:
        return whole
    shared = "the GPUs that its team shares" if idle else "its shared GPUs"
    return f"{whole}, and {left} left on {shared}" + (f", at most {most} on one" * (most < left))


def _memory(size: int) -> str:
    exact = format_resource("memory", size)
    return exact if exact.endswith("i") else f"{size / 2**30:.4g}Gi"


def _no_such_node(role: str, resource: str, wanted: int, most: int) -> str:
    asked, has = (cores(n) if resource == "cpu" else size(n) for n in (wanted, most))
    what = "CPUs" if resource == "cpu" else f"of {resource}"
    return (
        f"each pod of the role {role} asks for {asked} {what}, and no node that it could use has "
        f"more than {has}"
    )


def _members(pods: int, cells: int = -1, cell_type: str = "") -> str:
    return f"{pods} pods" + (f" of {cells} {cell_type or 'GPU'}" if cells >= 0 else "")


def _description(sets: tuple[str, ...], team: str, priority: int, pinned_cell: str) -> str:
    pinned = f", pinned cell {pinned_cell}" if pinned_cell else ""
    return f"{' + '.join(sets)} (virtual cluster {team}, priority {priority}{pinned})"


TEMPLATES: dict[str, str | Callable[..., str]] = {
    "owner.cluster": "the cluster",
    "owner.in_pinned_cell": "in the pinned cell {cell}, {owner}",
    "owner.in_chain": "among the {chain} cells, {owner}",
    "owner.unpinned": "apart from its pinned cells, {owner}",
    # What a gang asks for.
    "need.pods": _pods,
    "need.pods_without_gpus": "{pods:#pod} without GPUs",
    "need.anywhere": "{parts:| and }",
    "need.within": "{parts:| and } within one {domain}",
    "need.in_groups": "{parts:| and } in groups, each within one {domains:| or }",
    # The request must change.
    "admission.unknown_team": "unknown virtual cluster {team!r}; there are: {known}",
    "admission.namespace": (
        "virtual cluster {team} does not admit namespace {namespace}; to allow it, set "
        "`cellwright.virtualClusters.{team}.namespaces: [{needed:|, }]` in the config"
    ),
    "admission.namespace_beside_many": (
        "virtual cluster {team} does not admit namespace {namespace}; to allow it, add "
        "{namespace} to `cellwright.virtualClusters.{team}.namespaces` in the config"
    ),
    "admission.namespace_of_object": (
        "virtual cluster {team} does not admit namespace {namespace}; to allow it, list it in "
        "`spec.namespaces` of the VirtualCluster {team}"
    ),
    "admission.over_share": "{owner} has used up its share of the queue, until other pods end",
    "admission.unadmitted": "work that no virtual cluster admits",
    "admission.no_team": (
        "its pods were put on a node without the scheduler and without the right to a virtual "
        "cluster's GPUs, so no more of them are placed"
    ),
    "admission.level": "user {user} may use levels up to {highest} in {team}, not {level}",
    "admission.opportunistic": (
        "opportunistic work runs on borrowed GPUs, so it cannot have the level production or use a "
        "pinned cell"
    ),
    "admission.unknown_pinned_cell": "{team} has no pinned cell {cell!r}; it has: {known}",
    "admission.too_many_pods": "it has {pods} pods; a gang may have {limit}",
    "admission.no_such_cells": (
        "each pod asks for {wanted}, but {owner} has no such GPU, or group of GPUs within a node; "
        "its kinds of GPU are: {skus}"
    ),
    "admission.no_such_gpus": "needs a kind of GPU that {team} does not have",
    "admission.not_one_gpu": "a fraction is part of one GPU, not of a cell of type {cell_type}",
    "admission.gpu_memory_unknown": (
        "it asks for GPU memory, but no node label or ResourceSlice tells how much the GPUs of "
        "{owner} have; ask for a fraction, or set `gpuMemory` for {skus} in the config"
    ),
    "admission.gpu_too_small": lambda wanted, owner, most: (
        f"needs {_memory(wanted)} of one GPU's memory, and the largest that {owner} has holds "
        f"{_memory(most)}"
    ),
    "admission.never_fits": "needs {need}, which can never fit; {nearest}",
    "admission.over_limit": _over_limit,
    "nearest.unknown_type": "{owner} has no hardware of the type {unknown}, only {types}",
    "nearest.cell_too_small": (
        "one {cell_type} has {size:#{unit}}, and {owner} has {gpus} in all: ask for fewer, or keep "
        "it within something larger"
    ),
    "nearest.smaller_pods": (
        "a pod runs on one node, where {owner} has at most {size:#{unit}}, so the nearest that "
        "fits is {pods:#pod} of {size:#{unit}}"
    ),
    "admission.no_such_node": _no_such_node,
    "nearest.pods": (
        "{owner} has {gpus:#{unit}} there, and the nearest that fits is {pods:#pod} of "
        "{size:#{unit}}"
    ),
    # It is not ready to be tried.
    "gang.awaits_jobs": "it depends on jobs that have not ended",
    "gang.awaits_trials": "its trials queue and run in its place",
    "gang.suspended": "it is suspended",
    "gang.refused": "Kubernetes refused one of its pods: {answer}",
    "gang.backing_off": "its last start failed; it will be tried again shortly",
    "gang.no_pod": "it has no pod to place",
    "gang.no_member": "none of the pods that it needs is there",
    "gang.too_few_pods": "only {there} of the {needed} pods needed are there",
    "gang.not_all_pods": "not all of the {needed} pods needed are there",
    "gang.gated": _gated,
    "gang.members": _members,
    "gang.description": _description,
    "gang.disagreement": (
        "The members of this gang disagree: pod {pod} describes {gang} as {its}, but pod {first} "
        "came first with {in_force}, which is in force"
    ),
    # It was tried.
    "wait.needs": "needs {need}; {causes:|; }",
    "wait.behind": lambda jobs: f"{count_of(jobs, 'job')} {'is' if jobs == 1 else 'are'} ahead",
    "wait.behind_many": "more than {jobs} jobs are ahead",
    "wait.untried": "it waits for room in {team}; {causes:|; }",
    "wait.ask_explain": "`cellwright explain` says more",
    "wait.holder": "{holder} has {gpus}",
    "wait.holders": lambda first, more: f"in use: {', '.join(first)}" + ", and others" * more,
    "wait.burst_job": (
        "submitted with --burst, it would start now by borrowing from {gpus:#idle GPU}, which "
        "their owners can take back"
    ),
    "wait.burst_team": (
        "if {team} had `burst: true`, it would start now by borrowing from {gpus:#idle GPU}, which "
        "their owners can take back"
    ),
    "wait.reserved": "the room that {team} has is reserved for {holder}, which goes first",
    "wait.for_others": "other work had to go first",
    "wait.free_gpus": "{owner} has {gpus:#free {unit}}",
    "wait.idle_gpus": "{owner} has {gpus:#idle {unit}}",
    "wait.room": _room,
    "wait.fraction_room": _fraction_room,
    "wait.scattered": "the free {unit}s do not lie together in that shape",
    "wait.scattered_victims": (
        "it could preempt {gpus:#{unit}}, but they are too scattered for its shape"
    ),
    "wait.no_whole_cell": (
        "no {cell_type} has that much free, and {team} owns no whole {cell_type}, so one is not "
        "guaranteed"
    ),
    "wait.barred": "it may not preempt others until it is changed or has run, since {failure}",
    "barred.create": "Kubernetes refused a pod that had passed a dry run",
    "barred.volume": "its volume could not be made",
    "barred.bind": "its pods could not be bound",
    "barred.start": "a container could not start",
    "launch.over_quota": (
        "exceeded quota: {quota}, the job needs {needed} of {resource} and has room for {room}"
    ),
    "wait.protected_victims": (
        "jobs that it could preempt are still protected, since they got their GPUs only recently"
    ),
    "wait.bad_hardware": (
        "bad hardware is in the way: {nodes:#node} down, cordoned or with a broken GPU, as "
        "`cellwright nodes` shows"
    ),
    "wait.shortfall": (
        "the pool {pool} is short of hardware: {team} has {gpus:#GPU} of its share, and lacks "
        "{missing}"
    ),
    "wait.small_domains": (
        "the racks or other domains that {team} has in {pool} are too small: it has {gpus:#GPU} "
        "in all"
    ),
    "pool.leaving": "it takes no new work in the pool {pool} until it is empty, since {why}",
    "pool.relabelled": "its labels have changed",
    "pool.overlap": "its labels match more than one pool: {pools}",
    "pool.other_gpu_count": "it has {gpus:#GPU}, but gpusPerNode of the pool {pool} is {expected}",
    "pool.missing_label": "it lacks the label {label}, so it shares no such domain of {pool}",
    "wait.unnamed_bad_gpu": (
        "{node} has lost {gpus:#GPU}, and Cellwright picks no GPU there until the node's "
        "annotation cellwright.io/bad-gpus says which"
    ),
    "wait.unread_bad_gpus": (
        "all GPUs of {node} count as bad, because {word!r} in its cellwright.io/bad-gpus names "
        "none of them"
    ),
    "wait.set_aside": (
        "{nodes:#node} set aside after failures, which `cellwright nodes` explains: {names}"
    ),
    "wait.foreign_pods": "pods that are not Cellwright's, or that will not stop, hold {gpus:#GPU}",
    "wait.no_node": lambda misfits: (
        f"no node that it could use will take it: {', '.join(misfits) or 'there is none'}"
    ),
    "wait.search_limit": (
        "the search for its place reached its limit, and is repeated later; fewer groups or rules "
        "between pods would shorten it"
    ),
    "wait.too_few_domains": (
        "anti-affinity needs {needed} different values of {key}, and the nodes that it could use "
        "have at most {domains}"
    ),
    "wait.too_skewed": (
        "its topology spread over {key} leaves room for at most {room} of its {needed} pods on "
        "the nodes that it could use"
    ),
    "size.pod": "its scheduling rules and requests take {size:,} bytes, and the limit is {limit:,}",
    "size.rules": (
        "it has {size:,} selector requirements, tolerations and ports, and the limit is {limit:,}"
    ),
    "size.gang": (
        "its gang's description, which repeats the pod's rules for each group, is larger than "
        "{limit:,} bytes"
    ),
    "size.members": (
        "the scheduling rules of all its pods together take {size:,} bytes, and the limit is "
        "{limit:,}"
    ),
    "wait.nodes": "{misfit} ({nodes:#node})",
    # Why a node will not do.
    "node.not_ready": "not ready",
    "node.cordoned": "cordoned",
    "node.in_maintenance": "in maintenance",
    "node.maintenance_ahead": "maintenance would cut its run short",
    "node.set_aside": "set aside",
    "node.taint": "the taint {subject} is not tolerated",
    "node.rule": "no match for the pod's {subject}",
    "rule.described": "{name}",
    "rule.selector": "node selector",
    "rule.affinity": "node affinity",
    "rule.volume": "volume claim {name}",
    "rule.volumes": "volume claims {name}",
    "rule.failing_volume": "volume claim {name}, whose provisioning keeps failing",
    "rule.allocated_claim": "allocated ResourceClaim {name}",
    "rule.device_request": lambda name: "device request {} (class {})".format(*name.split(" ", 1)),
    "node.gpu_too_small": "its GPUs have too little memory",
    "node.gpu_memory_unknown": "nothing tells how much memory its GPUs have",
    "node.no_slices": "no GPUs in any ResourceSlice",
    "node.unnamed_bad_gpu": (
        "fewer allocatable GPUs than the config has, and cellwright.io/bad-gpus does not say which"
    ),
    "node.partitioned": (
        "its GPUs are divided by MIG or MPS, so a pod must ask the device plugin for a part, and "
        "a job for no more than one part holds"
    ),
    "node.other_teams_slices": "another team's pods are on its time-sliced GPUs",
    "node.unguarded": (
        "with taintNodes off, nothing keeps other schedulers from handing out a shared GPU there"
    ),
    "node.order_unknown": "a GPU is missing from its ResourceSlices, so indexes may have moved",
    "node.unordered": (
        "its ResourceSlices give no PCI addresses, so annotation and DRA pods cannot share it"
    ),
    "node.plugin_lists_bad": (
        "its device plugin could hand out a GPU that cellwright.io/bad-gpus names"
    ),
    "node.uncharged_accelerator": (
        "{subject} is what the config calls its GPUs, so ask for as many in a job's `gpus` or "
        "a scheduling spec"
    ),
    "node.used_by_index": "in use by pods that get GPUs by annotation or DRA",
    "node.used_by_plugin": "in use by pods that get GPUs from the device plugin",
    "node.intruder": (
        "this pod was bound to {node}, where Cellwright has handed out GPUs by index. The device "
        "plugin does not know of that, so the pod may share a GPU with another: delete it, and set "
        "`schedulerName: cellwright`"
    ),
    "node.intruded": (
        "GPUs of {node} were also handed out by the device plugin or to another scheduler's claim, "
        "so this pod may share a GPU with another"
    ),
    "node.not_enough": "not enough {subject}",
    "node.pod_limit": "no room for another pod",
    "node.volume_limit": "no room for another volume of {subject}",
    "node.port_taken": "host port {subject} is taken",
    "node.over_part": "it asks for more {subject} than comes with its team's GPUs there",
    "node.kept_for_gpus": "the {subject} is kept for GPU jobs",
    "node.claim_in_use": "another pod uses the ReadWriteOncePod claim {subject}",
    "node.spread": "no match for the pod's topology spread over {subject}",
    "node.affinity": "no match for the pod's affinity in its {subject}",
    "node.own_anti_affinity": "ruled out by the pod's anti-affinity over {subject}",
    "node.other_anti_affinity": "ruled out by another pod's anti-affinity over {subject}",
    "move.over_budget": (
        "moving jobs that checkpoint would start it, but {team} has used its maxMovedGpusPerHour"
    ),
    # It has a place, or its gang has.
    "move.moved": "it was moved, to gather GPUs for {claimant}",
    "move.gathered": "its GPUs were gathered by moving {jobs:#job}: {names}",
    "move.noted": "{state}; {note}",
    "placed.victims": "its place is chosen; it waits for {pods:#pod} to stop: {names}",
    "placed.member": "the rest of it has its place, but a pod {wait}",
    "placed.no_such_member": "{gang} runs, and has no place for a pod of this size or role",
    "placed.no_slot_yet": "{gang} runs, and takes this pod too when there is room",
    "placed.no_slot_for": "{gang} runs, and has no place for this pod: {why}",
    "placed.grows_whole": (
        "gang {gang} runs below its minimum of {needed}, and grows once all those pods are there"
    ),
    "surge.no_idle_gpus": (
        "it is a rollout's surge, and there are no idle GPUs that it can borrow; "
        "with maxSurge: 0, an old pod goes first"
    ),
    "surge.production": (
        "it is a rollout's surge, but production work never borrows idle GPUs; "
        "with maxSurge: 0, an old pod goes first"
    ),
    "placed.full": "{gang} already has all its pods, so this one waits until one of them ends",
    "placed.starting": "there is room; it is about to start",
    "placed.holds": "it holds {gpus:#{unit}} of {team}",
    "placed.has_room": "it has its place, and needs no GPU of {team}",
    "placed.borrows": "it borrows {gpus:#{unit}}; their owner can take them back",
    "placed.borrows_held": (
        "it borrows {gpus:#{unit}} that a waiting job holds, and gets 1 s to stop once that can "
        "start"
    ),
    "placed.bursts": (
        "it borrows {gpus:#{unit}}; their owner can take them back, and it keeps its place in the "
        "queue"
    ),
    "placed.has_standby": (
        "it borrows {gpus:#{unit}}; if their owner takes them back, it moves to GPUs of {team} "
        "that are kept for it"
    ),
}
