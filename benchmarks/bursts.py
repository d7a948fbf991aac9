"""One large gang, and one large reclaim, through the whole server.

Meanwhile a client asks for the status every 20 ms. The benchmark fails if the lease changes hands.
"""

import asyncio
import time
from collections.abc import Sequence

import uvloop

from benchmarks.harness import (
    Figures,
    columns,
    markdown_table,
    median,
    progress,
    ratio,
    runs_of,
    spread,
)
from benchmarks.sites import GPUS_PER_NODE, NODES_PER_RACK, cpu_seconds_once_quiet, new_site
from benchmarks.stopwatch import TEAM, Stopwatch
from cellwright.dev.client import Object
from cellwright.dev.kubelet import Kubelet
from tests.support.objects import rack_config, rack_nodes
from tests.support.processes import Replica

GANG_PODS = (128, 1_024)
RECLAIMED_GPUS = (64, 512)
ASK_SECONDS = 0.02
BORROWER = -1  # as a HiveD priority


async def ask_for_status(replica: Replica, waits: list[float]) -> None:
    first = await replica.get("/v1/status")
    while True:
        began = time.perf_counter()
        status = await replica.get("/v1/status")
        waits.append(time.perf_counter() - began)
        assert (status["role"], status["epoch"]) == ("leader", first["epoch"]), "the lease lapsed"
        await asyncio.sleep(ASK_SECONDS)


async def cost_of(pods: Sequence[Object], replica: Replica, stopwatch: Stopwatch) -> Figures:
    """The status requests are paid for too."""
    waits: list[float] = []
    cpu_before = await cpu_seconds_once_quiet(replica.service)
    async with asyncio.TaskGroup() as tasks:
        asking = tasks.create_task(ask_for_status(replica, waits))
        seconds = await stopwatch.seconds_to_bind(pods)
        asking.cancel()
    cpu = await cpu_seconds_once_quiet(replica.service) - cpu_before
    return {"seconds": seconds, "cpu": 1_000 * cpu, "slowest": 1_000 * max(waits)}


async def whole_nodes(nodes: int, lent: bool) -> Figures:
    """A gang takes every node. With `lent`, each GPU has a borrower of its own to evict."""
    racks = -(-nodes // NODES_PER_RACK)
    async with new_site() as site:
        await site.client.create_all(rack_nodes(racks, NODES_PER_RACK)[:nodes])
        replica = await site.serve(rack_config({TEAM: nodes}, racks, NODES_PER_RACK))
        stopwatch = Stopwatch(site)
        await stopwatch.probe()
        if lent:
            site.keep_running(Kubelet(site.client).run())
            borrowers = (stopwatch.gang(1, priority=BORROWER) for _ in range(nodes * GPUS_PER_NODE))
            await stopwatch.seconds_to_bind([pod for (pod,) in borrowers])
        return await cost_of(stopwatch.gang(nodes, GPUS_PER_NODE), replica, stopwatch)


def report(repeat: int) -> str:
    cases = {
        "A pod of a gang of {:,} and of {:,}": (GANG_PODS, False),
        "A GPU, when {:,} and {:,} are reclaimed": (RECLAIMED_GPUS, True),
    }
    rows = []
    for title, (sizes, lent) in cases.items():
        runs: dict[int, list[Figures]] = {size: [] for size in sizes}
        for size in sizes * repeat:
            figures = uvloop.run(whole_nodes(size // GPUS_PER_NODE if lent else size, lent))
            runs[size].append({**figures, "cpu": figures["cpu"] / size})
            progress(f"{size}: {runs[size][-1]}")
        small, large = map(columns, runs.values())
        rows.append(
            [
                title.format(*sizes),
                median(small["cpu"], "ms"),
                median(large["cpu"], "ms"),
                ratio(large["cpu"], small["cpu"]),
                median(large["seconds"], "s"),
                spread(large["slowest"], "ms"),
            ]
        )
    header = [runs_of(repeat), "CPU, small", "Large", "Ratio", "All bound in", "Slowest answer"]
    return markdown_table(header, rows)
