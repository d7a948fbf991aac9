"""How the cost of a decision grows: with the cluster, the queue, the gang, and time.

Runs the core as the leader does (plan on a draft, undo, fold) with no services, and counts CPU
time. Each figure is a large case over a small one in the same run.
"""

import gc
import json
import time
from collections.abc import Callable, Iterator
from itertools import count
from random import Random

import click
import psutil
from msgspec.structs import replace

from benchmarks.harness import format_spread, machine, markdown_table, ratio, repeat_option, spread
from controlplane import events as e
from controlplane import intake
from controlplane.config.model import ChainConfig, Config, Grant, NodeLayout, Team
from controlplane.draft import Draft
from controlplane.effects import Bind, Evict, affected_pods, effect_for
from controlplane.fold import fold
from controlplane.gangs import GangSpec, Group, PodInfo, PodReport, PodSet
from controlplane.planner import Planner
from controlplane.shapes import NodeInfo, PodShape
from controlplane.state import State

Input = Callable[[Draft], None]

TEAMS = ("a", "b", "c", "d")
SIZES = ((1, 1), (1, 1), (1, 2), (1, 4), (2, 4), (4, 1), (1, 8), (2, 8))  # pods, GPUs in each
CHURNED_GANGS = 1500


class Leader:
    """A cluster of 8-GPU nodes in racks of 8, shared equally, whose pods do at once as told."""

    def __init__(self, nodes: int, teams: tuple[str, ...] = TEAMS) -> None:
        layout = tuple(NodeLayout(f"n{n}", tuple(range(8))) for n in range(nodes))
        chain = ChainConfig(("GPU", "PAIR", "QUAD", "NODE", "RACK"), (1, 2, 4, 8, 64), 3, layout)
        share = Team((Grant("RACK", 3, nodes // len(teams)),))
        config = Config((chain,), teams=dict.fromkeys(teams, share))
        self.state, self.planner = State(), Planner()
        self.now_ms = 0
        self.bound = 0
        self._reports: dict[str, PodReport] = {}
        self._names = count()

        def start(draft: Draft) -> None:
            intake.observe_config(draft, config)
            for node in layout:
                intake.observe_node(draft, NodeInfo(node.name, {"cpu": 96_000, "pods": 110}))

        self.run([start])

    def run(self, inputs: list[Input]) -> None:
        more = True
        while inputs or more:
            self.now_ms += 1
            draft = Draft(self.state, self.now_ms)
            for feed in inputs:
                feed(draft)
            more = self.planner.decide(draft)
            events = draft.rollback()
            for event in events:
                fold(self.state, event)
            inputs = list(self._effects(events))

    def _effects(self, events: list[e.Event]) -> Iterator[Input]:
        for uid in {uid: None for event in events for uid in affected_pods(self.state, event)}:
            effect = effect_for(self.state, uid)
            if isinstance(effect, Bind):
                self.bound += 1
                pod = replace(effect.pod.info, node=effect.slot.node, gpus=effect.slot.gpus)
                yield self._seen(replace(self._reports[uid], pod=pod))
            elif isinstance(effect, Evict):
                yield self.gone(uid)

    def _seen(self, report: PodReport) -> Input:
        self._reports[report.pod.uid] = report
        return lambda draft: intake.observe_pod(draft, report)

    def gone(self, uid: str) -> Input:
        del self._reports[uid]
        return lambda draft: intake.observe_pod_gone(draft, uid)

    def gang(self, team: str, pods: int, gpus: int, borrow: bool = False) -> dict[str, Input]:
        name, shape = f"g{next(self._names)}", PodShape(gpus, requests=(("cpu", 1000 * gpus),))
        root = Group((PodSet("all", pods, pods, shape),))
        spec = GangSpec(name, team, root, "default", opportunistic=borrow)
        uids = (f"{name}-{n}" for n in range(pods))
        infos = (PodInfo(uid, "default", uid, shape, set_name="all") for uid in uids)
        return {info.uid: self._seen(PodReport(info, spec)) for info in infos}

    def submit(self, gangs: list[dict[str, Input]]) -> None:
        for first in range(0, len(gangs), 64):
            self.run([feed for gang in gangs[first : first + 64] for feed in gang.values()])


class Churn:
    """Each step ends a running gang at random, and submits another of its team and size.

    With no gangs waiting the cluster stays half full. Otherwise it is full, with so many queued.
    """

    def __init__(self, nodes: int, waiting: int = 0) -> None:
        self.leader, self._rng = Leader(nodes), Random(1)
        gangs, gpus, filled = [], 0, nodes * (8 if waiting else 4)
        while gpus < filled or (waiting := waiting - 1) >= 0:
            pods, each = self._rng.choice(SIZES)
            gangs.append(self.leader.gang(TEAMS[len(gangs) % len(TEAMS)], pods, each))
            gpus += pods * each
        self.leader.submit(gangs)

    def step(self) -> None:
        leader, state, team = self.leader, self.leader.state, self._rng.choice(TEAMS)
        running = state.rosters[team].running
        pods = list(state.members[running[self._rng.randrange(len(running))][1]].pods.values())
        leader.run([leader.gone(pod.info.uid) for pod in pods])
        leader.submit([leader.gang(team, len(pods), pods[0].info.shape.cells)])

    def microseconds_per_pod(self) -> float:
        bound = self.leader.bound
        seconds = cpu_seconds(lambda: [self.step() for _ in range(CHURNED_GANGS)])
        return seconds * 1e6 / (self.leader.bound - bound)


def cpu_seconds(work: Callable[[], object]) -> float:
    gc.collect()
    gc.freeze()  # as the server does, so that old objects are not walked again and again
    began = time.process_time()
    work()
    return time.process_time() - began


def large_gang(pods: int) -> float:
    leader = Leader(1024, ("a",))
    gang = leader.gang("a", pods, 8)
    seconds = cpu_seconds(lambda: leader.submit([gang]))
    assert leader.bound == pods
    return seconds * 1e6 / pods


def reclaim(gpus: int) -> float:
    leader = Leader(gpus // 8, ("a",))
    leader.submit([leader.gang("a", 1, 1, borrow=True) for _ in range(gpus)])
    gang = leader.gang("a", gpus // 8, 8)
    seconds = cpu_seconds(lambda: leader.submit([gang]))
    assert leader.bound == gpus + gpus // 8
    return seconds * 1e6 / gpus


def memory_mib(gangs: int) -> tuple[float, float]:
    """Resident memory after a tenth of the gangs have come and gone, and after all."""
    leader, marks = Leader(128), []
    for done in range(0, gangs, 500):
        batch = [leader.gang(TEAMS[n % len(TEAMS)], 1, 1) for n in range(500)]
        leader.submit(batch)
        leader.run([leader.gone(uid) for gang in batch for uid in gang])
        if done >= gangs // 10:
            marks[1:] = [psutil.Process().memory_info().rss / 2**20]
    return marks[0], marks[-1]


@click.command(help=__doc__)
@click.option("--nodes", default=8192, help="The large cluster, against 128.")
@click.option("--waiting", default=100_000, help="The long queue, against 100.")
@click.option("--gangs", default=1_000_000, help="Gangs run through to see memory.")
@click.option("--json", "as_json", is_flag=True)
@repeat_option
def main(nodes: int, waiting: int, gangs: int, as_json: bool, repeat: int) -> None:
    early, late = memory_mib(gangs)
    small, large = Churn(128), Churn(nodes)
    short, long = Churn(128, waiting=100), Churn(128, waiting)
    cases: dict[str, tuple[Callable[[], float], Callable[[], float]]] = {
        f"a pod, half-full cluster: 128 and {nodes:,} nodes": (
            small.microseconds_per_pod,
            large.microseconds_per_pod,
        ),
        f"a pod, 128 full nodes: 100 and {waiting:,} gangs waiting": (
            short.microseconds_per_pod,
            long.microseconds_per_pod,
        ),
        "a pod of one gang: 128 and 1,024 pods": (
            lambda: large_gang(128),
            lambda: large_gang(1024),
        ),
        "a GPU reclaimed at once: 64 and 512": (lambda: reclaim(64), lambda: reclaim(512)),
    }
    results = {}
    for name, (measure_small, measure_large) in cases.items():
        lows, highs = zip(*((measure_small(), measure_large()) for _ in range(repeat)), strict=True)
        results[name] = {"small": spread(lows), "large": spread(highs), "ratio": ratio(highs, lows)}
    if as_json:
        memory = {"gangs": gangs, "earlyMib": early, "lateMib": late}
        click.echo(json.dumps({"machine": machine(), "cases": results, "memory": memory}))
        return
    rows = ([name, *map(format_spread, figures.values())] for name, figures in results.items())
    click.echo(markdown_table(["CPU µs for", "Small", "Large", "Ratio"], rows))
    click.echo(
        f"\nMemory: {early:.0f} MiB after {gangs // 10:,} gangs, {late:.0f} after {gangs:,}."
    )


if __name__ == "__main__":
    main()
