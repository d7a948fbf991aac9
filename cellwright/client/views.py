"""The API's answers as lines for a terminal."""

import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

import click

from cellwright.reports.tables import Cell, exact, table
from cellwright_client.api import Json
from cellwright_client.gangs import is_gang
from cellwright_client.jobs import is_finished, status_line
from cellwright_client.text import printable
from controlplane.wording.phrases import abridged, count_of, ranges
from controlplane.wording.times import duration

MAX_PLACES = 64


def show(lines: Iterable[str], *, err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)


def job_table(work: Sequence[Json]) -> Iterator[str]:
    """A list that can also hold pod gangs gives each item a `source`."""
    kind = ["KIND"] if any("source" in each for each in work) else []
    titles = ("STATE", "VIRTUAL CLUSTER", "NAMESPACE", "USER", "LEVEL", "GPUS", "AGE", "REASON")
    return table(
        ("ID", *kind, *titles),
        [
            (
                each["id"],
                *(each["source"] for _ in kind),
                each["state"],
                each["virtualCluster"] or "",
                each["namespace"],
                each["user"] or "",
                _rank(each) if each["level"] else "",
                _gpus_listed(each),
                _age(each["createdAt"]),
                _reason(each),
            )
            for each in work
        ],
    )


def trial_table(trials: Sequence[Json]) -> Iterator[str]:
    return table(
        ("INDEX", "ID", "STATE", "EXIT", "ATTEMPTS", "RAN", "REASON"),
        [
            (
                each["index"],
                each["id"],
                each["state"],
                "" if each["exitCode"] is None else each["exitCode"],
                each["attempt"],
                _time_run(each),
                each["reason"] or "",
            )
            for each in trials
        ],
    )


def tally_line(array: Json) -> str:
    counts = ", ".join(f"{count:,} {state}" for state, count in array["trials"].items() if count)
    return f"Trials: {counts}."


def submitted_line(job: Json) -> str:
    if is_finished(job):
        return status_line(job)
    if array := job.get("array"):
        trials, hint = count_of(array["count"], "trial"), f"`cellwright trials {job['id']}`"
        return f"Submitted {trials} to {job['virtualCluster']}. {hint} lists them."
    hint = f"`cellwright explain {job['id']}` says how it stands."
    return f"Submitted to {job['virtualCluster']}. {hint}"


def warning_lines(answer: Json) -> Iterator[str]:
    return (f"Warning: {each}" for each in answer.get("warnings", ()))


def queue_lines(queue: Json) -> Iterator[str]:
    items, waiting = queue["items"], queue["waiting"]
    yield f"{queue['virtualCluster']}: {f'{waiting:,} waiting' if waiting else 'nothing waits'}"
    if items:
        yield from table(
            ("#", "JOB", "USER", "LEVEL", "PODS", "GPUS", "WAITED", "STARTS", "WHY"),
            [
                (
                    item["position"],
                    item["id" if item["source"] == "job" else "name"] or "(not yours to read)",
                    item["user"] or "",
                    _rank(item),
                    item["pods"],
                    exact(item["gpus"]),
                    _age(item["waitingSince"]),
                    when(item["estimatedStart"]) if item["estimatedStart"] else "",
                    item["message"] or item["reason"] or "",
                )
                for item in items
            ],
        )
    if waiting > len(items):
        yield f"... and {waiting - len(items):,} more; --limit shows them"


def gang_lines(gang: Json) -> Iterator[str]:
    yield status_line(gang)
    if not gang["virtualCluster"]:
        yield "This pod joins no queue until that is resolved."
        return
    size = f", asking for {count_of(gang['gpus'], 'GPU')}" if gang["gpus"] else ""
    came = f"It came to {gang['virtualCluster']} {_age(gang['createdAt'])} ago{size}"
    yield f"{came}. Its pods are read as a {gang['source']} workload."
    if gang["position"]:
        yield f"It is number {gang['position']:,} in the queue, {_standing(gang)}."
        yield from _estimate_lines(gang)
    if gang["finishedAt"]:
        story = f"`cellwright story {shlex.quote(gang['id'])}` tells its life"
        yield f"It ended {_age(gang['finishedAt'])} ago. {story}."
    if gang["placement"]:
        yield ""
        yield from _place_lines(gang["placement"])


def explanation_lines(job: Json, explanation: Json) -> Iterator[str]:
    yield status_line(explanation)
    pods = count_of(sum(role["replicas"] for role in job["roles"]), "pod")
    size = f"{pods} with {_gpus_in_words(job)}"
    array = job.get("array")
    size = f"{count_of(array['count'], 'trial')} of {size}" if array else size
    yield f"It asked {job['virtualCluster']} for {size}, {_age(job['createdAt'])} ago."
    if explanation["position"]:
        subject, place = "Its next trial" if array else "It", explanation["position"]
        yield f"{subject} is number {place:,} in the queue, {_standing(job)}."
        yield from _estimate_lines(explanation)
    if job["suspend"] and job["state"] == "queued":
        yield f"`cellwright change {job['id']} --resume` puts it back in the queue."
    if array:
        yield f"`cellwright trials {job['id']}` lists its trials."
        if job["state"] in ("failed", "cancelled"):
            yield f"`cellwright rerun {job['id']}` runs those again that did not succeed."
        return
    if job["state"] == "failed" and job["startedAt"]:
        yield f"`cellwright logs {job['id']}` shows its output."
    yield from _limit_lines(job)
    if job["preemptions"]:
        yield f"It was preempted {count_of(job['preemptions'], 'time')}."
    if restarts := job.get("restarts"):
        yield f"It was restarted {count_of(restarts, 'time')} through no fault of its own."
    if ended := [each for each in job.get("attempts", ()) if each["finishedAt"]]:
        yield ""
        yield from table(
            ("ATTEMPT", "RAN", "NODES", "END"),
            [
                (each["number"], _length_of(each), abridged(each["nodes"]), each["message"] or "")
                for each in ended
            ],
        )
        if len(ended) > 1 or job["state"] != "failed":
            yield f"`cellwright logs {job['id']} --attempt N` shows an attempt's output."
    if job["pods"]:
        yield ""
        yield from _place_lines(job["pods"])


def waiting_lines(explanation: Json) -> Iterator[str]:
    yield status_line(explanation)
    if explanation["position"]:
        yield f"It is number {explanation['position']:,} in the queue."
        yield from _estimate_lines(explanation)


def _limit_lines(job: Json) -> Iterator[str]:
    if seconds := job["maxRuntimeSeconds"]:
        began = [each["startedAt"] for each in job.get("attempts") or () if not each["finishedAt"]]
        so_far = f", and this one began {_age(began[0])} ago" if began else ""
        yield f"Each run may take {duration(seconds * 1000)}{so_far}."
    if job["maxRetries"]:
        yield f"It has used {job['retries']:,} of {job['maxRetries']:,} retries."
    if job.get("maxRequeues"):
        yield f"It has used {job['requeues']:,} of {job['maxRequeues']:,} requeues."


def dry_run_lines(answer: Json) -> Iterator[str]:
    if answer["startsNow"]:
        subject = count_of(answer["trials"], "trial") if answer.get("trials") else "It"
        yield f"{subject} would start now, on:"
        yield from _place_lines(answer["placement"])
    elif answer["reason"] == "DependencyNeverSatisfied":
        yield f"It would be cancelled: {answer['message']}"
    else:
        yield f"It would wait: {answer['message']}"
        yield from _estimate_lines(answer)
    for victim in answer["preempts"]:
        name = victim["id"] or "a job that is not yours to read"
        if victim.get("moved"):
            yield f"It would move {name}, which checkpoints, to other GPUs."
        elif victim["pods"]:
            pods = count_of(victim["pods"], "pod")
            rest = f", which goes on with {victim['podsLeft']:,}" if victim.get("podsLeft") else ""
            level = "opportunistic" if victim.get("opportunistic") else victim["level"]
            yield f"It would preempt {pods} of {name} ({level}){rest}."
        else:
            yield f"It would leave {name} running on borrowed GPUs."
    yield "Nothing was submitted."


def settings_line(job: Json) -> str:
    sizes = ", ".join(
        f"{role['name']} x {role['replicas']}"
        + f" to {role['maxReplicas']}" * bool(role["maxReplicas"])
        for role in job["roles"]
    )
    if limit := (job.get("array") or {}).get("maxParallel"):
        sizes += f", {count_of(limit, 'trial')} at once"
    state = "suspended" if job["suspend"] else job["state"]
    return f"{job['id']} is {state}: level {job['level']}, priority {job['priority']}, {sizes}"


def _place_lines(places: Sequence[Json]) -> Iterator[str]:
    yield from table(
        ("ROLE", "RANK", "NODE", "GPUS"),
        [(p["role"], p["rank"], p["node"], _gpus_at(p)) for p in places[:MAX_PLACES]],
    )
    if len(places) > MAX_PLACES:
        yield f"... and {len(places) - MAX_PLACES:,} more"


def _estimate_lines(answer: Json) -> Iterator[str]:
    if answer["estimatedStart"]:
        yield f"Estimated start: {when(answer['estimatedStart'])}."
    elif answer["estimateNote"]:
        yield f"Its start cannot be estimated: {answer['estimateNote']}."


def _rank(job: Json) -> str:
    level: str = "opportunistic" if job["opportunistic"] else job["level"]
    return f"{level}+{job['priority']}" if job["priority"] else level


def _standing(job: Json) -> str:
    level = "as opportunistic work" if job["opportunistic"] else f"at the level {job['level']}"
    return f"{level} with priority {job['priority']}" if job["priority"] else level


def _reason(job: Json) -> str:
    reason: str = job["reason"] or ""
    if not (trials := job.get("trials")):
        return reason
    failed = f", {trials['failed']:,} failed" if trials["failed"] else ""
    return f"{reason} ({trials['succeeded']:,} of {job['array']['count']:,} succeeded{failed})"


def _time_run(trial: Json) -> str:
    """From its first start, so with any waits between attempts."""
    if not trial["startedAt"]:
        return ""
    end = _seconds_until(trial["finishedAt"]) if trial["finishedAt"] else 0
    return duration(round(max(1.0, end - _seconds_until(trial["startedAt"])) * 1000))


def _gpus_at(place: Json) -> str:
    notes = [f"{place['gpuFraction']} of it"] if place.get("gpuFraction") else []
    notes += ["borrowed"] * place["borrowed"]
    return ranges(place["gpus"]) + (f" ({', '.join(notes)})" if notes else "")


def _gpus_listed(work: Json) -> Cell:
    if work["gpusHeld"] or is_gang(work):
        return exact(work["gpusHeld"] or work["gpus"])
    by_memory = [role for role in work["roles"] if role.get("gpuMemory")]
    gpus = _gpus_asked({"roles": [role for role in work["roles"] if role not in by_memory]})
    if not by_memory:
        return exact(gpus)
    parts = [str(gpus)] if gpus else []
    parts += (f"{r['replicas']}x" * (r["replicas"] > 1) + r["gpuMemory"] for r in by_memory)
    return "+".join(parts)


def _gpus_in_words(job: Json) -> str:
    by_memory = [role for role in job["roles"] if role.get("gpuMemory")]
    gpus = _gpus_asked({"roles": [role for role in job["roles"] if role not in by_memory]})
    parts = [count_of(gpus, "GPU")] if gpus or not by_memory else []
    for role in by_memory:
        times = f"{role['replicas']} times " if role["replicas"] > 1 else ""
        parts.append(f"{times}{role['gpuMemory']} of GPU memory")
    return " and ".join(parts)


def _gpus_asked(job: Json) -> float:
    gpus: float = round(sum(role["replicas"] * role["gpus"] for role in job["roles"]), 3)
    return gpus if gpus % 1 else int(gpus)


def _seconds_until(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp() - time.time()


def _age(moment: str) -> str:
    return duration(int(max(1.0, -_seconds_until(moment)) * 1000))


def _length_of(attempt: Json) -> str:
    start, end = (datetime.fromisoformat(attempt[key]) for key in ("startedAt", "finishedAt"))
    return duration(int((end - start).total_seconds() * 1000))


def when(moment: str) -> str:
    seconds = _seconds_until(moment)
    return f"in {duration(int(seconds * 1000))}" if seconds >= 1 else "now"
