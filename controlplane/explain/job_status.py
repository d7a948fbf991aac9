"""Why a job waits, what it is doing, or why it ended, as the API and a TrainingJob show it."""

from controlplane.explain.trials import live_trials, next_trial, trial_counts
from controlplane.jobs.arrays import is_held_back
from controlplane.model.arrays import MAX_TRIALS, array_or_self, trial_of
from controlplane.model.containers import ContainerPhase, activity_of
from controlplane.model.jobs import Job, JobState
from controlplane.model.messages import message
from controlplane.model.reasons import JobReason, Reason, Wait
from controlplane.model.records import Pod
from controlplane.state.state import State
from controlplane.wording.phrases import listed
from controlplane.wording.render import words

_TRIALS_LOOKED_AT = 8
_TROUBLES = {
    ContainerPhase.CANNOT_START: JobReason.CANNOT_START,
    ContainerPhase.CRASHING: JobReason.CRASHING,
    ContainerPhase.PULLING: JobReason.PULLING,
}


def job_reason(state: State, job: Job, wait: Wait | None = None) -> tuple[str, str]:
    """A reason and a message. Without a current `wait`, it falls back on the logged one."""
    progress, gang = job.progress, state.gangs.get(job.id)
    latest = words(progress.message)
    array = state.jobs.get(trial.array) if (trial := trial_of(job.id)) else None
    is_held = gang is None or (job.spec.suspend and not progress.fate_unknown)
    if array and is_held and progress.finished_ms is None and not (gang and array.spec.suspend):
        if array.awaited:
            return Reason.DEPENDENCY, waits_for(array)
        return JobReason.NOT_STARTED, f"It waits for its turn in the array {array.id}."
    if gang is None or progress.finished_ms is not None:
        return progress.reason, latest
    if progress.fate_unknown and job.spec.array:
        return Reason.SUSPENDED, (
            "The database was restored from a backup, and the trials that it shows as queued may "
            f"have run since. Run them with `cellwright change {job.id} --resume`, or end them "
            f"with `cellwright cancel {job.id}`."
        )
    if progress.fate_unknown:
        return Reason.SUSPENDED, (
            "The database was restored from a backup, and this job may have run or been cancelled "
            f"since. Run it with `cellwright change {array_or_self(job.id)} --resume`, or end it "
            f"with `cellwright cancel {job.id}`."
        )
    if job.spec.suspend:
        return Reason.SUSPENDED, "It is suspended, and out of the queue until it is resumed."
    if job.awaited:
        return Reason.DEPENDENCY, waits_for(job)
    if job.spec.array:
        return _array_reason(state, job, wait)
    refusal = refused(words(progress.refusal)) if progress.refusal else ""
    if progress.state is JobState.RUNNING:
        reason, doing = activity(state, job)
        if reason is Reason.STARTING:  # until it runs again, it says what set it back
            last = progress.attempts[-2].message if len(progress.attempts) > 1 else None
            doing = _sentences(doing, latest or words(last))
        wait = wait or gang.wait
        return reason, _sentences(doing, refusal or words(wait.message if wait else None))
    wait = wait or gang.wait
    if refusal and (progress.parked_until_ms or gang.run or not wait):
        return Reason.POD_REFUSED, refusal
    if wait:
        return wait.reason, _sentences(words(wait.message), latest)
    return Reason.STARTING if gang.run else "", latest


def waits_for(job: Job) -> str:
    each = [words(message("job.awaits", job=d.name, condition=d.condition)) for d in job.awaited]
    return f"It waits until {listed(each) if len(each) > 2 else ' and '.join(each)}."


def _array_reason(state: State, job: Job, wait: Wait | None) -> tuple[str, str]:
    """`wait` is that of its next trial."""
    assert job.spec.array
    counts = trial_counts(state, job)
    summary = "Trials: " + ", ".join(f"{n:,} {name}" for name, n in counts.items() if n) + "."
    placed = [each for each in live_trials(state, job) if state.gangs[each.id].run]
    doing = [(*job_reason(state, each), each) for each in placed[:_TRIALS_LOOKED_AT]]
    reason, detail = next((r for r, _, _ in doing if r is Reason.RUNNING), ""), ""
    if doing and not reason:
        reason, why, trial = doing[0]
        detail = f"{trial.id}: {why}" if why else ""
    elif waiting := next_trial(state, job):
        its_reason, why = job_reason(state, waiting, wait)
        reason, detail = reason or its_reason, f"{waiting.id} is next: {why}" if why else ""
    elif counts[JobState.QUEUED] and len(placed) >= (job.spec.array.max_parallel or MAX_TRIALS):
        detail = f"At most {job.spec.array.max_parallel:,} may run at once."
    elif counts[JobState.QUEUED] and is_held_back(state, job):
        detail = (
            "No more start for now: its user's share of unfinished jobs is full, or the pods of "
            "its earlier trials are not deleted yet."
        )
    return reason or JobReason.NOT_STARTED, f"{summary} {detail}".strip()


def activity(state: State, job: Job) -> tuple[str, str]:
    """Of a job with a bound pod: whether its containers run, and what stands in their way."""
    progress, members, run = job.progress, state.members[job.id], state.gangs[job.id].run
    assert run
    if progress.exit:
        checking = "The job waits to see whether the cluster caused that."
        return JobReason.STOPPING, _sentences(words(progress.exit.message), checking)
    if progress.warned:
        return JobReason.STOPPING, "It is near its time limit, and its pods were told to stop."
    if not progress.attempts:  # format 1 logged nothing of containers
        return Reason.RUNNING, words(progress.message)
    slots = [slot for _, slot in sorted(members.slots.items())]
    pods = [members.pods[slot.pod] for slot in slots if slot.pod]
    for phase, reason in _TROUBLES.items():
        if pod := next((p for p in pods if p.containers and p.containers.phase is phase), None):
            return reason, _pod_activity(pod)
    staged = {role.name for role in job.spec.roles if role.after}
    for slot in slots:
        if slot.rank >= run.floor.get(slot.set_name, 0):
            continue
        if pod := members.pods.get(slot.pod):
            if pod.info.terminating:
                return JobReason.STOPPING, _pod_activity(pod)
            if not _has_started(pod):
                return Reason.STARTING, _pod_activity(pod)
        elif not progress.has_succeeded(slot.set_name, slot.rank) and (
            slot.used or slot.set_name not in staged
        ):
            return Reason.STARTING, "Its pods are being created."
    pod = next((each for each in pods if each.containers and each.containers.detail), None)
    return Reason.RUNNING, _pod_activity(pod) if pod else ""


def _has_started(pod: Pod) -> bool:
    return pod.containers is not None and pod.containers.phase is ContainerPhase.RUNNING


def _pod_activity(pod: Pod) -> str:
    doing = "is being deleted" if pod.info.terminating else words(activity_of(pod.containers))
    return f"The pod {pod.info.name} {doing}."


def refused(answer: str) -> str:
    return f"Kubernetes refused one of its pods: {answer}"


def _sentences(first: str, second: str) -> str:
    if first and second:
        return f"{first.rstrip('.')}. {second[0].upper()}{second[1:].rstrip('.')}."
    return first or second
