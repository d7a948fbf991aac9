"""Ways to break a running Cellwright, each timed until a new gang is bound."""

import asyncio
import time
from contextlib import suppress
from enum import StrEnum
from typing import Any

import aiohttp

from benchmarks.sites import Site
from benchmarks.stopwatch import Stopwatch
from tests.support.processes import Replica
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

OUTAGE_SECONDS = 3.0


class Fault(StrEnum):
    KILL_LEADER = "`kill -9` of the leader"
    FREEZE_LEADER = "Freeze of the leader"
    STOP_LEADER = "SIGTERM to the leader"
    KILL_FOLLOWER = "`kill -9` of a follower"
    CRASH_POSTGRES = "Postgres crashes, timed from its return"
    CUT_API_SERVER = "The API server is cut off, timed from its return"


async def statuses(site: Site) -> list[dict[str, Any]]:
    return [await replica.get("/v1/status") for replica in site.replicas]


async def leader_once_all_ready(site: Site) -> Replica:
    async def leader() -> Replica | None:
        with suppress(aiohttp.ClientError):
            for replica, status in zip(site.replicas, await statuses(site), strict=True):
                if status["role"] == "leader":
                    return replica
        return None

    for replica in site.replicas:
        await replica.ready()  # fails if a process has exited by itself
    return await eventually(leader)


async def strike(
    site: Site, fault: Fault, stopwatch: Stopwatch, link: Proxy | None = None
) -> float:
    """Returns the seconds until the next gang is bound, and mends the fault.

    `link` is the replicas' way to the API server.
    """
    victim = leader = await leader_once_all_ready(site)
    pods = stopwatch.gang(2)
    started = time.perf_counter()
    match fault:
        case Fault.KILL_LEADER:
            victim.service.process.kill()
        case Fault.FREEZE_LEADER:
            victim.freeze()
        case Fault.STOP_LEADER:
            victim.service.process.terminate()
        case Fault.KILL_FOLLOWER:
            victim = next(replica for replica in site.replicas if replica is not leader)
            victim.service.process.kill()
        case Fault.CRASH_POSTGRES:
            await asyncio.to_thread(site.postgres.stop)
            await asyncio.sleep(OUTAGE_SECONDS)
            await asyncio.to_thread(site.postgres.start)
            started = time.perf_counter()
        case Fault.CUT_API_SERVER:
            assert link
            link.refuse()
            await asyncio.sleep(OUTAGE_SECONDS)
            link.restore()
            started = time.perf_counter()
    await stopwatch.seconds_to_bind(pods)
    seconds = time.perf_counter() - started
    await stopwatch.delete(pods)
    if fault is Fault.FREEZE_LEADER:
        victim.thaw()
    elif fault in (Fault.KILL_LEADER, Fault.STOP_LEADER, Fault.KILL_FOLLOWER):
        await victim.exit_status()
        victim.start()
    return seconds
