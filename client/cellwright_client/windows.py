"""Maintenance windows and loans: their requests, and the calls that Client and commands share."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Literal, NotRequired, TypedDict
from urllib.parse import quote

from cellwright_client.api import Api, Json
from cellwright_client.errors import Failure
from cellwright_client.job_request import new_key

PATH = "/v1/windows"


class Timing(TypedDict):
    """Times must have a zone. Repeats follow that of `start`, if it is a ZoneInfo, and else UTC."""

    start: datetime
    end: datetime | timedelta
    repeat: NotRequired[Literal["daily", "weekdays", "weekly", "monthly"] | None]
    until: NotRequired[datetime | None]
    note: NotRequired[str]


def maintenance(nodes: Iterable[str] | Mapping[str, str]) -> Json:
    if isinstance(nodes, Mapping):
        return {"kind": "maintenance", "nodeSelector": dict(nodes)}
    return {"kind": "maintenance", "nodes": [nodes] if isinstance(nodes, str) else list(nodes)}


def loan(lender: str, borrower: str, cells: Mapping[str, int], share: Mapping[str, object]) -> Json:
    if not (isinstance(cells, Mapping) and isinstance(share, Mapping)):
        raise TypeError('give a dict, as in cells={"RACK.NODE": 2} or share={"h100": {"nodes": 2}}')
    listed = [{"cellType": path, "cellNumber": number} for path, number in cells.items()]
    lent = {"cells": listed or None, "share": dict(share) or None}
    return {"kind": "loan", "from": lender, "to": borrower, **lent}


def timed(subject: Json, timing: Timing) -> Json:
    if unknown := timing.keys() - Timing.__annotations__.keys():
        raise TypeError(f"a window takes no {min(unknown)}=")
    start, end, until = timing["start"], timing["end"], timing.get("until")
    for name, moment in (("start", start), ("end", end), ("until", until)):
        if isinstance(moment, datetime) and moment.utcoffset() is None:
            raise ValueError(f"{name}= needs a time zone, as in datetime.now().astimezone()")
    if isinstance(end, timedelta):  # adding it would go by the clock, which may jump
        end = datetime.fromtimestamp(start.timestamp() + end.total_seconds(), start.tzinfo)
    return subject | {
        "start": start.isoformat(),
        "end": end.isoformat(),
        "repeat": timing.get("repeat"),
        "timeZone": getattr(start.tzinfo, "key", None),
        "until": until and until.isoformat(),
        "note": timing.get("note", ""),
    }


def plan(api: Api, request: Json, key: str | None) -> Json:
    """However often it is repeated under `key`, it makes one window."""
    if key and not (key.isascii() and key.isprintable()):
        raise Failure("an idempotency key must be one line of ASCII")
    return api.call("POST", PATH, request, headers={"Idempotency-Key": key or new_key()})


def dry_run(api: Api, request: Json) -> Json:
    return api.call("POST", PATH, request, query={"dryRun": "true"})


def path_of(window_id: str) -> str:
    if not window_id.strip("."):
        raise Failure("name a window by its id")
    return f"{PATH}/{quote(window_id, safe='', errors='replace')}"
