"""Cellwright beside kube-scheduler on a real API server: python -m benchmarks.end_to_end

Each contestant gets a new cluster and the same pods, each asking for its GPU in the way that
its scheduler reads. kube-scheduler has no client rate limit, and Cellwright's Postgres waits for
the disk at each commit. No kubelet runs.
"""

import asyncio
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import click
import psutil
import uvloop
import yaml

from benchmarks.harness import format_spread, machine, markdown_table, ratio, repeat_option, spread
from cellwright.commands.common import json_option, print_json
from cellwright.dev.client import KubeClient, Object
from cellwright.dev.cluster import Cluster, local_cluster
from cellwright.dev.postgres import local_postgres
from cellwright.dev.workspace import HOST, Service, Workspace
from tests.support.objects import ISOLATION, hived_gang, rack_config, rack_nodes

NODES_PER_RACK = 16
GPUS_PER_NODE = 8
TEAM = "bench"
IDLE_SECONDS = 0.1  # between single pods
QUIET_SECONDS, QUIET_CPU_SECONDS = 0.5, 0.03
DEADLINE_SECONDS = 900
PEER_SCHEDULER_NAME = "default-scheduler"
VISIBLE_DEVICES = {
    "name": "NVIDIA_VISIBLE_DEVICES",
    "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{ISOLATION}']"}},
}

MEASURES = {
    "podsPerSecond": "Pods bound a second, first create to last bind",
    "cpuMsPerPod": "CPU a pod (ms), Postgres apart",
    "createToBoundMs": "Create to bound on an idle cluster (ms), median",
}


class Load(NamedTuple):
    racks: int
    pods: int
    gang_size: int
    single_pods: int


def racks_for(nodes: int, pods: int) -> int:
    if pods > nodes * GPUS_PER_NODE:
        raise click.UsageError(f"{nodes} nodes hold only {nodes * GPUS_PER_NODE} one-GPU pods.")
    return math.ceil(nodes / NODES_PER_RACK)


class Contestant(NamedTuple):
    scheduler_name: str
    service: Service
    database: Service | None = None
    database_url: str = ""


def start_kube_scheduler(cluster: Cluster, load: Load, stack: ExitStack) -> Contestant:
    return Contestant(PEER_SCHEDULER_NAME, cluster.start_kube_scheduler())


def start_cellwright(cluster: Cluster, load: Load, stack: ExitStack) -> Contestant:
    postgres = stack.enter_context(local_postgres(durable=True))
    workspace = stack.enter_context(Workspace())
    config = rack_config({TEAM: load.racks * NODES_PER_RACK}, load.racks, NODES_PER_RACK)
    (workspace.path / "config.yaml").write_text(yaml.safe_dump(config))
    flags = [
        "--config=config.yaml",
        f"--database-url={postgres.url}",
        f"--kubeconfig={cluster.kubeconfig}",
        f"--listen={HOST}:{workspace.free_port()}",
    ]
    service = workspace.start("cellwright", [sys.executable, "-m", "cellwright", "serve", *flags])
    return Contestant("cellwright", service, postgres.service, postgres.url)


def start_blind_binder(cluster: Cluster, load: Load, stack: ExitStack) -> Contestant:
    script = Path(__file__).resolve().with_name("blind_binder.py")
    workspace = stack.enter_context(Workspace())
    service = workspace.start("blind-binder", [sys.executable, script, cluster.kubeconfig])
    return Contestant("blind-binder", service)


PEER = "kube-scheduler"
CONTESTANTS: dict[str, Callable[[Cluster, Load, ExitStack], Contestant]] = {
    PEER: start_kube_scheduler,
    "cellwright": start_cellwright,
    "ceiling": start_blind_binder,
}


class Stopwatch:
    """Creates pods, and times them until a watch has shown each one bound."""

    def __init__(self, client: KubeClient, contestant: Contestant) -> None:
        self._client = client
        self._contestant = contestant
        self._unbound: set[str] = set()
        self._all_bound = asyncio.Event()

    async def watch(self) -> None:
        async for _, pod in self._client.follow("Pod", fieldSelector="spec.nodeName!="):
            if pod["metadata"]["name"] in self._unbound:
                self._unbound.remove(pod["metadata"]["name"])
                if not self._unbound:
                    self._all_bound.set()

    def gang(self, name: str, size: int) -> list[Object]:
        pods = hived_gang(name, TEAM, [1] * size, schedulerName=self._contestant.scheduler_name)
        for pod in pods:
            container = pod["spec"]["containers"][0]
            container["env"] = [VISIBLE_DEVICES]
            if self._contestant.scheduler_name == PEER_SCHEDULER_NAME:  # it counts GPUs by this
                container["resources"]["limits"]["nvidia.com/gpu"] = "1"
        return pods

    async def seconds_to_bind(self, pods: Sequence[Object]) -> float:
        self._unbound = {pod["metadata"]["name"] for pod in pods}
        self._all_bound.clear()
        started = time.perf_counter()
        await self._client.create_all(pods)
        while not self._all_bound.is_set():
            self._contestant.service.check_alive()
            if time.perf_counter() - started > DEADLINE_SECONDS:
                raise self._contestant.service.failure(f"left {len(self._unbound)} pods unbound")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_bound.wait(), 1)
        return time.perf_counter() - started

    async def single_pod_seconds(self, name: str) -> float:
        [pod] = self.gang(name, 1)
        seconds = await self.seconds_to_bind([pod])
        await self._client.delete("Pod", pod["metadata"]["name"], grace=0)
        await asyncio.sleep(IDLE_SECONDS)
        return seconds


def cpu_seconds(service: Service | None) -> float:
    """Of a process and its children, living or dead."""
    if service is None:
        return 0
    parent = psutil.Process(service.process.pid)
    total = 0.0
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            used = process.cpu_times()
            total += used.user + used.system + used.children_user + used.children_system
    return total


async def cpu_seconds_once_quiet(service: Service) -> float:
    """A scheduler goes on writing Events after its last bind, and that counts too."""
    before = -math.inf
    async with asyncio.timeout(DEADLINE_SECONDS):
        while (now := cpu_seconds(service)) - before > QUIET_CPU_SECONDS:
            before = now
            await asyncio.sleep(QUIET_SECONDS)
    return now


async def measure(stopwatch: Stopwatch, contestant: Contestant, load: Load) -> dict[str, float]:
    await stopwatch.single_pod_seconds("warm-up")
    await cpu_seconds_once_quiet(contestant.service)
    singles = [await stopwatch.single_pod_seconds(f"single{n}") for n in range(load.single_pods)]

    pods = [
        pod
        for first in range(0, load.pods, load.gang_size)
        for pod in stopwatch.gang(f"gang{first}", min(load.gang_size, load.pods - first))
    ]
    cpu_before = await cpu_seconds_once_quiet(contestant.service)
    postgres_before = cpu_seconds(contestant.database)
    seconds = await stopwatch.seconds_to_bind(pods)
    cpu = await cpu_seconds_once_quiet(contestant.service) - cpu_before
    postgres_cpu = cpu_seconds(contestant.database) - postgres_before
    return {
        "podsPerSecond": load.pods / seconds,
        "cpuMsPerPod": 1_000 * cpu / load.pods,
        "postgresCpuMsPerPod": 1_000 * postgres_cpu / load.pods,
        "createToBoundMs": 1_000 * statistics.median(singles),
    }


async def run_contestant(name: str, load: Load) -> dict[str, float]:
    with local_cluster() as cluster, ExitStack() as stack:
        async with KubeClient(cluster) as client:
            await client.create_all(rack_nodes(load.racks, NODES_PER_RACK))
            contestant = CONTESTANTS[name](cluster, load, stack)
            stopwatch = Stopwatch(client, contestant)
            watching = asyncio.create_task(stopwatch.watch())
            try:
                return await measure(stopwatch, contestant, load)
            finally:
                watching.cancel()
                await asyncio.wait([watching])


def run(load: Load, repeat: int) -> dict[str, Any]:
    names = list(CONTESTANTS)
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    for number in range(repeat):
        turn = number % len(names)  # nobody always goes first
        for name in names[turn:] + names[:turn]:
            runs[name].append(figures := uvloop.run(run_contestant(name, load)))
            click.echo(f"run {number + 1}: {name}, {figures['podsPerSecond']:.0f} pods/s", err=True)

    def column(name: str, key: str) -> list[float]:
        return [figures[key] for figures in runs[name]]

    return {
        "machine": machine(),
        "nodes": load.racks * NODES_PER_RACK,
        "pods": load.pods,
        "gangSize": load.gang_size,
        "repeat": repeat,
        "figures": {
            name: {key: spread(column(name, key)) for key in runs[name][0]} for name in names
        },
        "ratios": {
            name: {key: ratio(column(name, key), column(PEER, key)) for key in MEASURES}
            for name in names
            if name != PEER
        },
    }


def describe(report: dict[str, Any]) -> str:
    columns = {
        **report["figures"],
        **{f"{name} / {PEER}": ratios for name, ratios in report["ratios"].items()},
    }
    rows = [
        [title, *(format_spread(column[key]) for column in columns.values())]
        for key, title in MEASURES.items()
    ]
    postgres = format_spread(report["figures"]["cellwright"]["postgresCpuMsPerPod"])
    return (
        f"{markdown_table(['', *columns], rows)}\n\n"
        f"{report['nodes']:,} nodes, {report['pods']:,} one-GPU pods in gangs of "
        f"{report['gangSize']}. Median (range) of {report['repeat']} runs on {report['machine']}.\n"
        f"The ceiling is a binder that decides nothing. Postgres took {postgres} ms of CPU a pod."
    )


@click.command(context_settings={"show_default": True})
@click.option("--nodes", type=click.IntRange(1), default=1_024, help="Rounded up to whole racks.")
@click.option("--pods", type=click.IntRange(32), default=2_000)
@click.option("--gang-size", type=click.IntRange(1), default=8)
@click.option("--single-pods", type=click.IntRange(1), default=41, help="For the idle median.")
@repeat_option
@json_option
def main(
    nodes: int, pods: int, gang_size: int, single_pods: int, repeat: int, as_json: bool
) -> None:
    """Measure Cellwright beside kube-scheduler, from creating pods to seeing them bound."""
    report = run(Load(racks_for(nodes, pods), pods, gang_size, single_pods), repeat)
    if as_json:
        print_json(report)
    else:
        click.echo(describe(report))


if __name__ == "__main__":
    main()
