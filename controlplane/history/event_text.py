"""One sentence for each event. The gang that it is about is "it"."""

from collections.abc import Sequence
from typing import assert_never

from controlplane.model import events as e
from controlplane.model import health as h
from controlplane.model import job_events as j
from controlplane.model import windows as w
from controlplane.model.containers import activity_of
from controlplane.model.gangs import GangSpec
from controlplane.model.gpus import amount_of, as_number, total_amount
from controlplane.model.jobs import JobState
from controlplane.model.pools import PoolChanges
from controlplane.model.quantity import format_resource
from controlplane.model.reasons import Cause, Reason, Wait
from controlplane.model.records import Slot
from controlplane.model.shapes import NodeInfo
from controlplane.model.tenure import BORROWING, Tenure
from controlplane.views.locations import gpus_by_node
from controlplane.wording.health import health_sentence
from controlplane.wording.loans import loan_sentence
from controlplane.wording.phrases import abridged, count_of, ranges
from controlplane.wording.render import words
from controlplane.wording.windows import window_sentence

_BECAUSE = {
    Cause.FINISHED: "its pods are gone",
    Cause.PREEMPTED: "{by} of the same virtual cluster ranks higher",
    Cause.RECLAIMED: "the GPUs were borrowed, and {by} needed them",
    Cause.LOAN: "its GPUs go to another team, as a loan begins or ends",
    Cause.MOVED: "it checkpoints, and {by} can start once it is elsewhere",
    Cause.SHRUNK: "it was above its minimum, and {by} needed the room",
    Cause.HOLD_EXPIRED: "a bind or an eviction did not go through in time",
    Cause.NEVER_CAME: "a pod that it expected never came",
    Cause.NODE_LOST: "a node was lost before it could start",
    Cause.CONFLICT: "another pod turned up on its GPUs",
    Cause.DOUBLE_BOOKED: "it put itself on GPUs that were given to another pod",
    Cause.STOPPED: "it was stopped",
    Cause.RESTARTED: "it starts again",
    Cause.OUT_OF_TIME: "it reached its time limit, and goes to the back of the queue",
    Cause.MAINTENANCE: "a node that it was on is to be empty for maintenance",
}


def places(by_node: dict[str, list[int]]) -> str:
    return abridged(
        [f"{node} [{ranges(gpus)}]" if gpus else node for node, gpus in by_node.items()]
    )


def _pool_changes(changes: PoolChanges) -> str:
    said = [
        f"Node {node.name} takes no new work, and leaves the pool {node.pool} once it is empty."
        if node.leaving
        else f"Node {node.name} is in the pool {node.pool}."
        for node in changes.nodes
    ]
    said += [f"Node {name} left its pool." for name in changes.left]
    if changes.shares:
        teams = abridged([share.team for share in changes.shares])
        said.append(f"The pool {changes.shares[0].pool} was divided anew for {teams}.")
    return " ".join(said)


def sentence(event: e.Event, has_gpus: bool = True) -> str:
    match event:
        case e.ConfigLoaded():
            teams = count_of(len(event.config.teams), "virtual cluster")
            nodes = {node.name for chain in event.config.chains for node in chain.nodes}
            hardware = count_of(len(nodes), "node")
            if pools := sum(1 for chain in event.config.chains if chain.pool):
                hardware = f"{hardware}, " * bool(nodes) + count_of(pools, "pool")
            return f"A config with {hardware} and {teams} was loaded."
        case e.LogUpgraded():
            return f"A later release took over, and the log goes on in format {event.format}."
        case e.UsageSettled():
            return f"Fair share settled {count_of(len(event.accounts), 'account')}."
        case e.NodeChanged():
            return f"Node {event.node.name} is {_health(event.node)}."
        case e.NodeRemoved():
            return f"Node {event.name} is gone."
        case e.PoolChanged():
            return _pool_changes(event.changes)
        case e.GangReassigned():
            return "Has cells of its virtual cluster now, where it runs."
        case e.NamespaceChanged():
            return f"Namespace {event.name} {'is gone' if event.labels is None else 'was seen'}."
        case e.PodSeen():
            pod = event.pod
            where = f" on {pod.node}" if pod.node else ""
            doing = "is terminating" if pod.terminating else "was seen"
            problem = f": {words(pod.problem.message).rstrip('.')}" if pod.problem else ""
            return f"Pod {pod.namespace}/{pod.name} {doing}{where}{problem}."
        case e.PodBound():
            return f"Pod {event.uid} was bound."
        case e.PodGone():
            return f"Pod {event.uid} {ending(event.outcome, 1)}."
        case e.CellMoved():
            return f"A {event.cell_type} cell of {event.team} moved to where its pods now run."
        case e.StandbyMoved():
            return f"The cell that was kept on standby on {event.source} moved to {event.target}."
        case e.PodDismissed(cause=Cause.DOUBLE_BOOKED):
            return f"Pod {event.uid} was told to stop: {_BECAUSE[event.cause]}."
        case e.PodDismissed(grace_seconds=int(seconds)):
            return f"Pod {event.uid} has {seconds:,} s left to stop, since others need its GPUs."
        case e.PodDismissed():
            return f"Pod {event.uid} was told to stop."
        case e.PodStuck():
            return f"Pod {event.uid} is still there, long past its grace period."
        case e.GangArrived():
            return f"Arrived in {event.spec.team}, asking for {_request(event.spec)}."
        case e.GangRevised():
            return f"Changed its request to {_request(event.spec)}."
        case e.GangSuspended():
            return "Left the queue for now." if event.suspended else "Came back to the queue."
        case e.GangEnded():
            return "Ended."
        case e.GangWaited():
            return _waiting(event.wait) if event.wait else "Has nothing left to wait for."
        case e.GangSetAside() if event.until_ms:
            return "Needs a long search, which a later leader would not repeat."
        case e.GangSetAside():
            return "Has had its long search."
        case e.GangOverdue():
            return "Has waited so long that it now goes ahead of higher levels."
        case e.PreflightChanged():
            if event.preflight is None:
                return "Will have its pods checked anew before it evicts anyone."
            if event.preflight.passed_ms is None:
                return "Would evict others, so Kubernetes is first asked whether it takes its pods."
            most = event.preflight.most_pods
            if most is None:
                return "The check of its pods is done."
            return f"May evict others for up to {most} pods."
        case e.EvictionBarred():
            if event.bar is None:
                return "May evict others again."
            return "Evicts nobody until the cause of its failure has changed."
        case e.HoldExtended():
            return "Keeps its cells while its volumes are made."
        case e.CellsReserved():
            if event.reservation is None:
                return "Gave up the cells that it had reserved."
            cells = count_of(len(event.reservation.cells), "cell")
            return f"Reserved {cells} of its team, so that later jobs cannot keep it waiting."
        case e.GangPlaced():
            return _placing(event)
        case e.GangStarted():
            return "Started: the last pod in its way is gone."
        case e.GangReleased():
            evicted = event.cause in (Cause.PREEMPTED, Cause.RECLAIMED, Cause.LOAN)
            verb = "Was evicted" if evicted else "Gave up its place"
            return f"{verb}: {_because(event.cause, event.by, has_gpus)}."
        case e.GangMoved() | e.GpusGathered():
            note = words(event.note)
            return f"{note[0].upper()}{note[1:]}."
        case e.GangDemoted(over_share=True):
            cause = f"went to {event.by}" if event.by else "has no room for it"
            return f"Its team's guarantee {cause}, and it runs on as a borrower."
        case e.GangDemoted():
            return f"Lost its cells to {event.by or 'a new config'}, and runs on as a borrower."
        case e.GangPromoted():
            if event.slots[0].standby:
                return f"Its turn came, and it can return to {_on(event.slots)} if evicted."
            return "Its turn came, and it is now guaranteed where it runs."
        case e.SlotsGranted():
            return f"Was given {_on(event.slots)}."
        case e.SlotsCleared():
            return f"The pods in the way of {count_of(len(event.slots), 'new place')} are gone."
        case e.SlotsRenumbered():
            return f"Its minimum is now held by {count_of(sum(event.floor.values()), 'member')}."
        case e.QueuePlaceKept():
            fate = "is kept for its return" if event.place else "is kept no longer"
            return f"The place of {event.owner} in the queue {fate}."
        case e.SlotFilled():
            return f"Pod {event.uid} took the place of member {_member(event)}."
        case e.SlotReleased():
            return f"Gave up member {_member(event)}: {_because(event.cause, event.by, has_gpus)}."
        case h.NodeFailuresChanged() | h.NodeOutageChanged() | h.NodeSetAside() | h.NodeRestored():
            return health_sentence(event)
        case e.LoansChanged() | e.HandoversPrepared():
            return loan_sentence(event)
        case w.WindowPlanned() | w.WindowOpened() | w.WindowEnded():
            return window_sentence(event)
        case _:
            return _job_sentence(event)


def _job_sentence(event: j.JobEvent) -> str:
    match event:
        case j.JobSubmitted():
            job = event.job
            name, array = f"{job.spec.namespace}/{job.spec.name}", job.spec.array
            trials = f", an array of {count_of(array.count, 'trial')}" if array else ""
            return f"Was submitted by {job.user} as the job {name}{trials}."
        case j.TrialStarted():
            return "Had its turn in its array."
        case j.DependenciesMet():
            return f"{count_of(len(event.places), 'job')} that it waited for ended as required."
        case j.JobAmended():
            sizes = abridged([str(replicas) for replicas, _ in event.sizes])
            suspended = ", suspended" if event.suspend else ""
            rank = f"{event.level}, priority {event.priority}"
            rank += f", {event.max_parallel:,} trials at once" if event.max_parallel else ""
            return f"Was changed to {rank}, replicas {sizes}{suspended}."
        case j.JobChanged(fate_unknown=True):
            return "Was suspended after a restore of the database, since it may have ended."
        case j.JobChanged():
            spec = event.spec
            roles = abridged([f"{role.name} x {role.replicas}" for role in spec.roles])
            suspended = ", suspended" if spec.suspend else ""
            return f"Was changed to {spec.level}, priority {spec.priority}, {roles}{suspended}."
        case j.JobRan():
            return f"Attempt {event.attempt} runs on {abridged(event.nodes)}."
        case j.JobPodSucceeded():
            return f"Member {event.role}/{event.rank} succeeded."
        case j.JobPodChanged():
            return f"Pod {event.uid} {words(activity_of(event.containers))}."
        case j.JobPodExited():
            return f"{words(event.exit.message)} Its cause is not known yet."
        case j.JobShrank():
            return "A pod that it gave up has gone."
        case j.JobSetBack():
            retry = " That used one retry." if event.uses_retry else ""
            retry += " The retry that it had cost is given back." * event.refunds_retry
            return f"Had a setback: {words(event.message).rstrip('.')}.{retry}"
        case j.JobWarned():
            return "Is near its time limit, so its pods are told to stop."
        case j.JobRefused():
            return f"Kubernetes refused one of its pods: {words(event.message).rstrip('.')}."
        case j.JobUnparked():
            return "Kubernetes would now accept its pods."
        case j.JobEnded():
            progress = event.progress
            outcome = "was cancelled" if progress.state is JobState.CANCELLED else progress.state
            why = f": {words(progress.message).rstrip('.')}" if progress.message else ""
            return f"The job {outcome}{why}."
        case j.JobTidied():
            return (
                "Its clean-up went a step further."
                if event.remains
                else "All that it left is deleted."
            )
        case _:
            assert_never(event)


def ending(outcome: str, pods: int) -> str:
    return f"{'was' if pods == 1 else 'were'} deleted" if outcome == "deleted" else outcome


def _member(event: e.SlotFilled | e.SlotReleased) -> str:
    return f"{event.set_name}/{event.rank}".lstrip("/")


def _because(cause: Cause, by: str, has_gpus: bool) -> str:
    if cause is Cause.RECLAIMED and not has_gpus:
        return f"its CPU and memory were borrowed, and {by or 'another gang'} needed them"
    if cause is Cause.SHRUNK and not by:
        return "it was above its minimum, and no longer wanted there"
    return _BECAUSE[cause].format(by=by or "another gang")


def _health(node: NodeInfo) -> str:
    states = ["ready" if node.ready else "not ready"]
    if node.cordoned:
        states.append("cordoned")
    if node.bad_gpus:
        states.append(f"with bad GPUs [{ranges(sorted(node.bad_gpus))}]")
    return ", ".join(states)


def _request(spec: GangSpec) -> str:
    parts = []
    for each in spec.root.all_sets():
        shape = each.template
        pods = count_of(each.minimum, "pod")
        if each.maximum > each.minimum:
            pods = (
                f"{each.minimum} to {count_of(each.maximum, 'pod')}"
                if shape
                else f"at least {pods}"
            )
        if shape and shape.gpu_memory:
            pods += f" of {format_resource('memory', shape.gpu_memory)} of GPU memory"
        elif shape and shape.cells:
            unit = f"{shape.cell_type} cell" if shape.cell_type else "GPU"
            pods += f" of {count_of(as_number(amount_of(shape.fraction)) or shape.cells, unit)}"
        parts.append(pods)
    within = spec.root.within_cell or spec.root.within_label
    terms = "opportunistic" if spec.opportunistic else f"{spec.level}, priority {spec.priority}"
    return abridged(parts) + (f" within one {within}" if within else "") + f" ({terms})"


def _waiting(wait: Wait) -> str:
    behind = f" behind {wait.behind}" if wait.behind else ""
    lead = "Some of its pods waited" if wait.reason is Reason.NO_SLOT else "Waited"
    return f"{lead}{behind} ({wait.reason}): {words(wait.message).rstrip('.')}."


def _on(slots: Sequence[Slot]) -> str:
    gpus = as_number(total_amount(slots))
    return f"{count_of(gpus, 'GPU') if gpus else 'room'} on {places(gpus_by_node(slots))}"


def _placing(event: e.GangPlaced) -> str:
    blockers = {uid for slot in event.slots for uid in slot.blockers}
    verb = "Was found running" if event.adopted else "Was placed" if blockers else "Started"
    text = f"{verb} with {_on(event.slots)}"
    if event.tenure is Tenure.BURSTING:
        text += ", borrowed while it keeps its place in the queue"
    elif event.tenure in BORROWING:
        text += ", borrowed"
    elif event.tenure is Tenure.BACKFILL:
        text += ", until a gang ahead of it can start"
    return text + (f"; {count_of(len(blockers), 'pod')} must leave first." if blockers else ".")
