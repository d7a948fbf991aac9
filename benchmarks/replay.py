"""Replay beside the live system that wrote the log: python -m benchmarks.replay

A replica binds pods as fast as a real API server takes them. That same log is then folded from its
first event, read from Postgres and checked against the hash chain, with no snapshot to skip by.
"""

import asyncio
import gc
import time
from contextlib import ExitStack
from typing import Any

import click
import uvloop

from benchmarks.end_to_end import (
    NODES_PER_RACK,
    Load,
    Stopwatch,
    cpu_seconds_once_quiet,
    racks_for,
    start_cellwright,
)
from benchmarks.harness import format_spread, machine, markdown_table, ratio, repeat_option, spread
from cellwright.commands.common import json_option, print_json
from cellwright.dev.client import KubeClient
from cellwright.dev.cluster import local_cluster
from controlplane.state import State
from controlplane.store.archive.replay import Replay
from controlplane.store.archive.stored import StoredLog
from controlplane.store.database import Database
from controlplane.store.model import Position
from tests.support.objects import rack_nodes

GANG_SIZE = 8
TARGET = 20


async def measure(load: Load) -> dict[str, float]:
    with local_cluster() as cluster, ExitStack() as stack:
        async with KubeClient(cluster) as client:
            await client.create_all(rack_nodes(load.racks, NODES_PER_RACK))
            contestant = start_cellwright(cluster, load, stack)
            stopwatch = Stopwatch(client, contestant)
            log = StoredLog(Database(contestant.database_url))
            watching = asyncio.create_task(stopwatch.watch())
            try:
                await stopwatch.single_pod_seconds("warm-up")
                await cpu_seconds_once_quiet(contestant.service)
                first = (await log.extent()).end.seq
                gangs = (stopwatch.gang(f"g{n}", GANG_SIZE) for n in range(load.pods // GANG_SIZE))
                seconds = await stopwatch.seconds_to_bind([pod for gang in gangs for pod in gang])
                await cpu_seconds_once_quiet(contestant.service)
                last = (await log.extent()).end.seq
                replayed = await replay_rate(log, first, last)
                return {
                    "events": last - first,
                    "live": (last - first) / seconds,
                    "replay": replayed,
                }
            finally:
                watching.cancel()
                await asyncio.wait([watching])
                await log.database.close()


async def replay_rate(log: StoredLog, first: int, last: int) -> float:
    """Only the events that the load caused are timed, on both sides."""
    replay = Replay(log, State(), Position())
    await replay.advance(first)
    started = time.perf_counter()
    await replay.advance(last)
    return (last - first) / (time.perf_counter() - started)


def describe(report: dict[str, Any]) -> str:
    figures = [format_spread(report[key]) for key in ("live", "replay", "ratio")]
    header = ["Appended live (events/s)", "Replayed (events/s)", f"Ratio (target {TARGET})"]
    return (
        f"{markdown_table(header, [figures])}\n\n"
        f"{report['nodes']:,} nodes, {report['pods']:,} one-GPU pods in gangs of {GANG_SIZE}, "
        f"{report['events']['median']:,.0f} events. "
        f"Median (range) of {report['repeat']} runs on {report['machine']}."
    )


@click.command(context_settings={"show_default": True})
@click.option("--nodes", type=click.IntRange(1), default=1_024, help="Rounded up to whole racks.")
@click.option("--pods", type=click.IntRange(GANG_SIZE), default=4_000)
@repeat_option
@json_option
def main(nodes: int, pods: int, repeat: int, as_json: bool) -> None:
    """Measure replay's events a second against the live system's appends at full load."""
    gc.set_threshold(50_000, 20, 100)  # as `cellwright replay` does
    load = Load(racks_for(nodes, pods), pods - pods % GANG_SIZE, GANG_SIZE, 0)
    runs = [uvloop.run(measure(load)) for _ in range(repeat)]
    columns = {key: [run[key] for run in runs] for key in runs[0]}
    report = {
        "machine": machine(),
        "nodes": load.racks * NODES_PER_RACK,
        "pods": load.pods,
        "repeat": repeat,
        **{key: spread(column) for key, column in columns.items()},
        "ratio": ratio(columns["replay"], columns["live"]),
    }
    if as_json:
        print_json(report)
    else:
        click.echo(describe(report))


if __name__ == "__main__":
    main()
