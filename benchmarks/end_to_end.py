"""Cellwright beside kube-scheduler, and beside a binder that decides nothing.

Each contestant gets a new cluster and the same pods. kube-scheduler has no client rate limit, and
Cellwright's Postgres waits for the disk at each commit. No kubelet runs.
"""

import asyncio
import statistics
import sys
from pathlib import Path

import uvloop

from benchmarks.harness import Figures, columns, markdown_table, median, progress, ratio, runs_of
from benchmarks.sites import NODES_PER_RACK, Site, cpu_seconds, cpu_seconds_once_quiet, new_site
from benchmarks.stopwatch import KUBE_SCHEDULER_NAME, TEAM, Stopwatch
from cellwright.dev.client import Object
from cellwright.dev.workspace import Service
from tests.support.objects import rack_config, rack_nodes

RACKS = 64
PODS = 2_000
GANG_SIZE = 8
SINGLE_PODS = 41
IDLE_SECONDS = 0.1  # between single pods

MEASURES = {  # with its unit and its target
    "rate": ("Pods bound a second, first create to last bind", "", "at least 1.5"),
    "cpu": ("CPU a pod, Postgres apart", "ms", "at most 0.5"),
    "latency": ("Create to bound on an idle cluster", "ms", "at most 1.5"),
}


async def start_kube_scheduler(site: Site) -> Service:
    return site.cluster.start_kube_scheduler()


async def start_cellwright(site: Site) -> Service:
    config = rack_config({TEAM: RACKS * NODES_PER_RACK}, RACKS, NODES_PER_RACK)
    return (await site.serve(config)).service


async def start_blind_binder(site: Site) -> Service:
    script = Path(__file__).resolve().with_name("blind_binder.py")
    return site.workspace.start("blind-binder", [sys.executable, script, site.cluster.kubeconfig])


CONTESTANTS = {  # by the scheduler name that its pods carry
    KUBE_SCHEDULER_NAME: start_kube_scheduler,
    "cellwright": start_cellwright,
    "blind-binder": start_blind_binder,
}


def timed_pods(stopwatch: Stopwatch) -> list[Object]:
    return [pod for _ in range(PODS // GANG_SIZE) for pod in stopwatch.gang(GANG_SIZE)]


async def measure(name: str) -> Figures:
    async with new_site() as site:
        await site.client.create_all(rack_nodes(RACKS, NODES_PER_RACK))
        service = await CONTESTANTS[name](site)
        stopwatch = Stopwatch(site, name)
        await stopwatch.probe()
        await cpu_seconds_once_quiet(service)
        singles = []
        for _ in range(SINGLE_PODS):
            singles.append(await stopwatch.probe())
            await asyncio.sleep(IDLE_SECONDS)

        pods = timed_pods(stopwatch)
        cpu_before = await cpu_seconds_once_quiet(service)
        postgres_before = cpu_seconds(site.postgres.service)
        seconds = await stopwatch.seconds_to_bind(pods)
        cpu = await cpu_seconds_once_quiet(service) - cpu_before
        return {
            "rate": PODS / seconds,
            "cpu": 1_000 * cpu / PODS,
            "postgres": 1_000 * (cpu_seconds(site.postgres.service) - postgres_before) / PODS,
            "latency": 1_000 * statistics.median(singles),
        }


def report(repeat: int) -> str:
    names = list(CONTESTANTS)
    runs: dict[str, list[Figures]] = {name: [] for name in names}
    for number in range(repeat):
        turn = number % len(names)  # nobody always goes first
        for name in names[turn:] + names[:turn]:
            runs[name].append(uvloop.run(measure(name)))
            progress(f"{name}: {runs[name][-1]}")
    peer, ours, ceiling = map(columns, runs.values())
    rows = [
        [
            title,
            median(peer[key], unit),
            median(ours[key], unit),
            ratio(ours[key], peer[key]),
            target,
            ratio(ceiling[key], peer[key]),
        ]
        for key, (title, unit, target) in MEASURES.items()
    ]
    header = [runs_of(repeat), "kube-scheduler", "Cellwright", "Ratio", "Target", "Ceiling's ratio"]
    note = f"Postgres took {median(ours['postgres'], 'ms')} of CPU a pod."
    return markdown_table(header, rows, note)
