"""The packing experiment through `cellwright serve` and a real API server. No kubelet runs."""

import statistics
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import click
import uvloop

from benchmarks import alibaba
from benchmarks.alibaba import FOLDER, TEAM, WORKLOADS, Node, Pod, config_of, pools_of
from benchmarks.harness import Figures, columns, markdown_table, median, progress, ratio, spread
from benchmarks.packing import PUBLISHED
from benchmarks.sites import Site, cpu_seconds_once_quiet, new_site
from cellwright.dev.client import Object
from controlplane.model.gpus import WHOLE_GPU
from tests.support import objects, releases
from tests.support.waiting import eventually

BATCH = 200  # pods that are created side by side
WHOLE_GPU_PODS = 3000
PATIENCE_SECONDS = 1800


class Case(NamedTuple):
    title: str
    workload: str
    one_node_in: int = 1
    pools_and_limits: bool = False


CASES = (
    *(Case(f"`{name}`", name) for name in WORKLOADS),
    Case("`default`, with pools and `nvidia.com/gpu`", "default", pools_and_limits=True),
    Case("`default`, on a quarter of the nodes", "default", one_node_in=4),
)


class Served(NamedTuple):
    places: list[str]
    cpu_ms: float  # of the scheduler, for each pod


def node_object(node: Node) -> Object:
    cpu, memory = f"{node.cpu_millis}m", f"{node.memory_mib}Mi"
    return objects.node(node.name, node.gpus, cpu=cpu, memory=memory, labels={"kind": node.kind})


def pod_object(name: str, pod: Pod) -> Object:
    gpus, fraction = divmod(pod.thousandths, WHOLE_GPU)
    amounts = {"cpu": f"{pod.cpu_millis}m", "memory": f"{pod.memory_mib}Mi"}
    if gpus and not pod.by_plugin:
        return objects.hived_pod(name, TEAM, gpus, priority=0, **amounts)
    asked = {"cellwright.io/gpu-fraction": str(fraction / WHOLE_GPU)} if fraction else {}
    labels = {"cellwright.io/virtual-cluster": TEAM}
    return objects.pod(name, gpus, labels=labels, annotations=asked, **amounts)


async def serve(
    nodes: Sequence[Node],
    pods: Sequence[Pod],
    config: dict[str, Any],
    python: list[str] | None = None,
) -> Served:
    async with new_site() as site:
        await site.client.create_all(map(node_object, nodes))
        service = (await site.serve(config, python=python)).service
        decided: dict[str, Object] = {}
        site.keep_running(_watch(site, decided))
        before = await cpu_seconds_once_quiet(service)
        by_name = {f"p{number}": pod for number, pod in enumerate(pods)}
        manifests = [pod_object(*each) for each in by_name.items()]
        for first in range(0, len(pods), BATCH):
            await site.client.create_all(manifests[first : first + BATCH])
        await eventually(lambda: len(decided) == len(pods), timeout=PATIENCE_SECONDS)
        spent = await cpu_seconds_once_quiet(service) - before
    _check(nodes, [(pod, decided[name]) for name, pod in by_name.items()])
    places = [decided[name]["spec"].get("nodeName", "") for name in by_name]
    return Served(places, 1000 * spent / len(pods))


async def _watch(site: Site, decided: dict[str, Object]) -> None:
    """A pod is bound, or has been told why not."""
    async for _, pod in site.client.follow("Pod", fieldSelector="metadata.namespace=default"):
        if pod["spec"].get("nodeName") or pod["status"].get("conditions"):
            decided[pod["metadata"]["name"]] = pod


def _check(nodes: Sequence[Node], pods: Sequence[tuple[Pod, Object]]) -> None:
    """By what the API server has, nothing is overbooked."""
    left: Counter[tuple[str, object]] = Counter()
    for node in nodes:
        left.update({(node.name, gpu): WHOLE_GPU for gpu in range(node.gpus)})
        left.update({(node.name, "cpu"): node.cpu_millis, (node.name, "memory"): node.memory_mib})
    for pod, stored in pods:
        if name := stored["spec"].get("nodeName"):
            gpus = objects.gpus_of(stored) if pod.thousandths else []
            assert len(gpus) == -(-pod.thousandths // WHOLE_GPU), stored["metadata"]
            left.subtract({(name, gpu): min(pod.thousandths, WHOLE_GPU) for gpu in gpus})
            left.subtract({(name, "cpu"): pod.cpu_millis, (name, "memory"): pod.memory_mib})
    assert not -left, f"overbooked: {-left}"


def released_cost(nodes: Sequence[Node]) -> float:
    """Of pods that all ask the last release for one GPU and little else, and all fit."""
    pods = [Pod(WHOLE_GPU, 1000, 1024)] * WHOLE_GPU_PODS
    python = releases.python_of(releases.FORMAT_1)
    return uvloop.run(serve(nodes, pods, config_of(nodes), python)).cpu_ms


def measure(folder: Path, case: Case, seed: int) -> Figures:
    nodes = alibaba.read_nodes(folder)[:: case.one_node_in]
    pods = alibaba.arrivals(alibaba.read_pods(folder, case.workload), nodes, seed)
    pods = [pod._replace(by_plugin=case.pools_and_limits) for pod in pods]
    served = uvloop.run(
        serve(nodes, pods, (pools_of if case.pools_and_limits else config_of)(nodes))
    )
    figures = {"share": alibaba.handed_out(pods, served.places, nodes), "cpu": served.cpu_ms}
    progress(f"{case}, seed {seed}: {figures}")
    return figures


def report(repeat: int, folder: Path = FOLDER, seeds: int = 1) -> str:
    """One run of each seed. The last release is measured before and after each."""
    nodes = alibaba.read_nodes(folder)
    costs, runs = [released_cost(nodes)], []
    for seed in range(seeds):
        runs.append([measure(folder, case, seed) for case in CASES])
        costs.append(released_cost(nodes))
    progress(f"the last release: {costs}")
    released = [statistics.mean(pair) for pair in pairwise(costs)]
    rows = [
        [
            case.title,
            f"{statistics.mean(figures['share']):.2f}",
            f"{PUBLISHED['FGD'][WORKLOADS.index(case.workload)]:.2f}" * (case.one_node_in == 1),
            median(figures["cpu"], "ms"),
            ratio(figures["cpu"], released),
        ]
        for case, figures in zip(CASES, map(columns, zip(*runs, strict=True)), strict=True)
    ]
    title = f"Mean of {seeds} seeds" if seeds > 1 else "One seed"
    header = [title, "% handed out", "FGD's mean", "CPU a pod", "Ratio to 0.1.0"]
    note = f"A whole-GPU pod cost 0.1.0 {spread(costs, 'ms')}. The target is a ratio of at most 2."
    return markdown_table(header, rows, note)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", type=click.IntRange(1), default=1, show_default=True)
def main(folder: Path, seeds: int) -> None:
    click.echo(report(1, folder, seeds))


if __name__ == "__main__":
    main()
