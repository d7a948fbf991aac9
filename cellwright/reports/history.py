"""Replays, differences and stories as text for a terminal."""

from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Any

from cellwright.reports.tables import exact, table
from controlplane.history.event_text import places
from controlplane.views.summary import Document
from controlplane.wording.phrases import abridged, count_of
from controlplane.wording.times import local_time

if TYPE_CHECKING:
    from controlplane.store.archive.verify import Verified


def summary_lines(summary: Document, zone: tzinfo) -> Iterator[str]:
    cluster, teams = summary["cluster"], summary["virtualClusters"]
    yield f"After {_point(summary, zone)}; state hash {summary['stateHash']}"
    if not summary["seq"]:
        yield "The log has no event as early as that."
        return
    yield (
        f"{count_of(cluster['nodes'], 'node')}, {count_of(cluster['gpus'], 'GPU')}: "
        f"{cluster['gpusUsed']:,} used or borrowed, {cluster['gpusFree']:,} free, "
        f"{cluster['gpusBad']:,} bad or out of service"
    )
    if cluster["badGpusByNode"]:
        yield f"Bad or out of service, those in use included: {places(cluster['badGpusByNode'])}"
    if teams:
        yield ""
        yield from table(
            ("VIRTUAL CLUSTER", "GPUS", "USED", "BORROWED", "QUEUED"),
            [
                (n, t["gpus"], exact(t["gpusUsed"]), exact(t["gpusBorrowed"]), len(t["queue"]))
                for n, t in teams.items()
            ],
        )
    if placed := [gang for gang in summary["gangs"] if gang["placement"]]:
        yield ""
        yield from table(
            ("GANG", "VIRTUAL CLUSTER", "STATE", "GPUS", "ON"),
            [
                (
                    g["name"],
                    g["virtualCluster"],
                    _state(g),
                    exact(g["gpus"]),
                    places(g["placement"]),
                )
                for g in placed
            ],
        )
    gangs = {gang["id"]: gang for gang in summary["gangs"]}
    for name, team in teams.items():
        if team["queue"]:
            yield ""
            yield f"Queue of {name}:"
        for number, gang_id in enumerate(team["queue"], 1):
            gang = gangs[gang_id]
            since = shown_time(gang["arrivedAt"], zone)
            why = f": {gang['wait']['message']}" if gang["wait"] else ""
            yield f"  {number}. {gang['name']} ({_priority_text(gang)}), arrived {since}{why}"


def verified_lines(verified: "Verified") -> Iterator[str]:
    yield (
        f"Verified: the hash chain of {count_of(verified.events, 'event')}, "
        f"{count_of(verified.snapshots, 'snapshot')}, no GPU given twice after any of "
        f"{verified.batches:,} batches, and all invariants after {verified.invariant_checks:,}."
    )


def difference_lines(difference: Document, zone: tzinfo) -> Iterator[str]:
    yield f"From {_point(difference['from'], zone)} to {_point(difference['to'], zone)}"
    for key, change in difference["cluster"].items():
        before, after = change["before"], change["after"]
        if key == "badGpusByNode":
            for node in sorted({*before, *after}):
                if before.get(node) != after.get(node):
                    now = f"bad: {places({node: after[node]})}" if node in after else None
                    yield f"  {now or f'no longer bad: {node}'}"
        else:
            yield f"  cluster {_word(key)}: {before:,} -> {after:,}"
    for name, change in difference["virtualClusters"].items():
        yield f"{_sign(change)} virtual cluster {name}: {_team_change(**change)}"
    for change in difference["gangs"].values():
        yield f"{_sign(change)} gang {_gang_change(**change)}"
    if not any(difference[part] for part in ("cluster", "virtualClusters", "gangs")):
        yield "Nothing changed in the cluster, the virtual clusters or the gangs."


def story_lines(lives: Sequence[Document], zone: tzinfo) -> Iterator[str]:
    for number, life in enumerate(lives, 1):
        if number > 1:
            yield ""
        user = f", of {life['user']}" if life["user"] else ""
        which = f", {number} of {len(lives)} with this name" if len(lives) > 1 else ""
        yield f"{life['name']} in {life['virtualCluster']}{user} (id {life['id']}{which})"
        if life["truncated"]:
            yield "  Its beginning was pruned from the log."
        width = len(str(life["entries"][-1]["seq"])) if life["entries"] else 0
        for entry in life["entries"]:
            time = shown_time(entry["time"], zone)
            yield f"  {time}  #{entry['seq']:<{width}}  {entry['message']}"


def shown_time(time: str, zone: tzinfo) -> str:
    return local_time(round(datetime.fromisoformat(time).timestamp() * 1000), zone)


def _point(point: Document, zone: tzinfo) -> str:
    return f"event {point['seq']}" + (
        f" ({shown_time(point['time'], zone)})" if point["time"] else ""
    )


def _state(gang: Document) -> str:
    return f"{gang['state']}, borrowing" if gang["borrowed"] else str(gang["state"])


def _priority_text(gang: Document) -> str:
    if gang["opportunistic"]:
        return "opportunistic"
    return f"{gang['level']}, priority {gang['priority']}"


def _word(key: str) -> str:
    return key.removeprefix("gpus").lower() or "GPUs"


def _sign(change: Document) -> str:
    return "+" if change["before"] is None else "-" if change["after"] is None else "~"


def _team_change(before: Any, after: Any) -> str:
    if not (before and after):
        return count_of((before or after)["gpus"], "GPU")
    old, new = ({**team, "queue": len(team["queue"])} for team in (before, after))
    changes = [f"{_word(key)} {old[key]:,} -> {new[key]:,}" for key in new if old[key] != new[key]]
    return abridged(changes) or "its queue changed"


def _gang_change(before: Any, after: Any) -> str:
    gang = after or before
    statuses = [_gang_status(each) for each in (before, after) if each]
    if before and after and _priority_text(before) != _priority_text(after):
        statuses = [f"{_gang_status(each)} ({_priority_text(each)})" for each in (before, after)]
    text = " -> ".join(statuses) if after else f"ended; it was {statuses[0]}"
    return f"{gang['name']} ({gang['virtualCluster']}): {text}"


def _gang_status(gang: Document) -> str:
    if gang["placement"]:
        return f"{_state(gang)} on {places(gang['placement'])}"
    return _state(gang) + (f" ({gang['wait']['reason']})" if gang["wait"] else "")
