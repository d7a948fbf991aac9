"""Three replicas under load, while things break: python -m benchmarks.chaos

The processes, Postgres and the API server are real. One unbroken watch audits every bind, so the
API server is taken away by cutting the replicas' way to it. It exits with 1 if anything was lost.
"""

import asyncio
import itertools
import json
import random
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

import aiohttp
import click
import uvloop

from benchmarks.harness import format_spread, machine, markdown_table, spread
from cellwright.commands.common import json_option, print_json
from cellwright.dev.client import KubeClient
from cellwright.dev.cluster import local_cluster
from cellwright.dev.kubelet import Kubelet
from cellwright.dev.postgres import Postgres, local_postgres
from cellwright.dev.workspace import HOST, Workspace
from tests.support.objects import gpus_of, hived_gang, rack_config, rack_nodes
from tests.support.processes import CELLWRIGHT, Replica
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

RACKS = 4
# The probe has a node to itself, so that only a fault makes it wait.
CONFIG = rack_config({"a": 4, "b": 3, "probe": 1}, RACKS)
SHAPES = [[1, 1], [2, 2, 2], [4, 4], [8, 8], [1] * 8]
STREAMS = 10  # of gangs, one after another; together they ask for more than there is
OUTAGE_SECONDS = 3.0
SETTLE_SECONDS = 5.0
FAULTS = {
    "killLeader": "kill -9 of the leader",
    "freezeLeader": "Freeze of the leader",
    "stopLeader": "SIGTERM to the leader",
    "killFollower": "kill -9 of a follower",
    "crashPostgres": "Postgres crashes (timed from its return)",
    "cutApiServer": "API server cut off (timed from its return)",
}


class Audit:
    """Who holds each GPU, by the API server's own order of events."""

    def __init__(self) -> None:
        self.bound: dict[str, set[tuple[str, int]]] = {}  # by pod name
        self.present: set[str] = set()
        self.binds = 0
        self.given_twice = 0

    async def watch(self, client: KubeClient) -> None:
        async for change, pod in client.watch("Pod"):
            name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
            self.present.add(name)
            if change == "DELETED":
                self.bound.pop(name, None)
                self.present.discard(name)
            elif node and name not in self.bound:
                gpus = {(node, gpu) for gpu in gpus_of(pod)}
                self.given_twice += sum(len(gpus & held) for held in self.bound.values())
                self.bound[name] = gpus
                self.binds += 1

    def all_bound(self, names: list[str]) -> bool:
        return all(name in self.bound for name in names)


class Load:
    def __init__(self, client: KubeClient, audit: Audit, seed: int) -> None:
        self._client = client
        self._audit = audit
        self._random = random.Random(seed)
        self._numbers = itertools.count()
        self.stopping = False
        self.finished = 0

    async def stream(self) -> list[str]:
        """Returns the pods of the gang that it leaves in place at the end."""
        audit, pick = self._audit, self._random.choice
        while True:
            names = await self._create(pick("ab"), pick(SHAPES), priority=pick([-1, 1, 1]))
            while not (self.stopping or audit.all_bound(names) or self._evicted(names)):
                await asyncio.sleep(0.05)
            await asyncio.sleep(self._random.uniform(0.5, 2))
            if self.stopping:
                return names
            await self._delete(names)
            self.finished += 1

    async def probe(self) -> float:
        """The moment at which a new gang is bound."""
        names = await self._create("probe", [1, 1], priority=1)
        async with asyncio.timeout(120):
            while not self._audit.all_bound(names):
                await asyncio.sleep(0.005)
        bound_at = time.perf_counter()
        await self._delete(names)
        return bound_at

    def _evicted(self, names: list[str]) -> bool:
        return not self._audit.present.issuperset(names)

    async def _create(self, team: str, members: list[int], priority: int) -> list[str]:
        pods = hived_gang(f"{team}{next(self._numbers)}", team, members, priority=priority)
        names = [pod["metadata"]["name"] for pod in pods]
        await self._client.create_all(pods)
        self._audit.present.update(names)
        return names

    async def _delete(self, names: list[str]) -> None:
        await asyncio.gather(*(self._client.delete("Pod", name, grace=0) for name in names))


class Chaos:
    def __init__(
        self, replicas: list[Replica], postgres: Postgres, link: Proxy, load: Load
    ) -> None:
        self._replicas = replicas
        self._postgres = postgres
        self._link = link
        self._load = load

    async def strike(self, fault: str) -> float:
        """Returns the seconds until the next gang is bound, and mends the fault."""
        await self.ready()
        leader = await eventually(self._leader)
        victim = leader
        started = time.perf_counter()
        match fault:
            case "killLeader":
                victim.kill()
            case "freezeLeader":
                victim.freeze()
            case "stopLeader":
                victim.service.process.terminate()
            case "killFollower":
                victim = next(replica for replica in self._replicas if replica is not leader)
                victim.kill()
            case "crashPostgres":
                await asyncio.to_thread(self._postgres.stop)
                await asyncio.sleep(OUTAGE_SECONDS)
                await asyncio.to_thread(self._postgres.start)
                started = time.perf_counter()
            case "cutApiServer":
                self._link.refuse()
                await asyncio.sleep(OUTAGE_SECONDS)
                self._link.restore()
                started = time.perf_counter()
        seconds = await self._load.probe() - started
        if fault == "freezeLeader":
            victim.thaw()
        elif fault in ("killLeader", "stopLeader", "killFollower"):
            await victim.exit_status()
            victim.start()
        return seconds

    async def ready(self) -> None:
        for replica in self._replicas:
            await replica.ready()  # fails if a process has exited by itself

    async def statuses(self) -> list[dict[str, Any]]:
        return [await replica.get("/v1/status") for replica in self._replicas]

    async def _leader(self) -> Replica | None:
        with suppress(aiohttp.ClientError):
            for replica, status in zip(self._replicas, await self.statuses(), strict=True):
                if status["role"] == "leader":
                    return replica
        return None


async def settled_statuses(chaos: Chaos) -> list[dict[str, Any]]:
    """Once the log has stood still for a while."""
    before = None
    async with asyncio.timeout(180):
        while (now := await chaos.statuses()) != before:
            before = now
            await asyncio.sleep(SETTLE_SECONDS)
    return now


def replay(database_url: str) -> dict[str, Any]:
    command = [*CELLWRIGHT, "replay", f"--database-url={database_url}", "--verify", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(f"replay --verify failed: {result.stderr}")
    report: dict[str, Any] = json.loads(result.stdout)
    return report


async def measure(chaos: Chaos, load: Load, audit: Audit, faults: int, seed: int) -> dict[str, Any]:
    dice = random.Random(seed)
    plan = list(itertools.islice(itertools.cycle(FAULTS), faults))
    dice.shuffle(plan)
    seconds = defaultdict(list)
    async with asyncio.TaskGroup() as tasks:
        streams = [tasks.create_task(load.stream()) for _ in range(STREAMS)]
        for number, fault in enumerate(plan, start=1):
            await asyncio.sleep(dice.uniform(0.5, 1.5))
            seconds[fault].append(await chaos.strike(fault))
            click.echo(f"{number}: {fault}, {seconds[fault][-1]:.2f} s", err=True)
        load.stopping = True
    await chaos.ready()
    statuses = await settled_statuses(chaos)
    left = [stream.result() for stream in streams]
    return {
        "machine": machine(),
        "faults": faults,
        "secondsToNextBind": {
            fault: {"count": len(seconds[fault]), **spread(seconds[fault])}
            for fault in FAULTS
            if fault in seconds
        },
        "podsBound": audit.binds,
        "gangsFinished": load.finished,
        "gpusGivenTwice": audit.given_twice,
        "halfStartedGangs": sum(0 < len(audit.bound.keys() & pods) < len(pods) for pods in left),
        "stateHashes": [status["stateHash"] for status in statuses],
    }


async def run(faults: int, seed: int) -> dict[str, Any]:
    with local_cluster() as cluster, local_postgres(durable=True) as pg, Workspace() as workspace:
        link = Proxy(HOST, cluster.port)
        await link.listen()
        cluster.write_kubeconfig(workspace.path / "kubeconfig", port=link.port)
        flags = [f"--kubeconfig={workspace.path / 'kubeconfig'}", "--auth=none"]
        replicas = [Replica(workspace, f"replica-{n}", flags, pg.url, None) for n in range(3)]
        for replica in replicas:
            replica.write_config(CONFIG)
            replica.start()
        async with KubeClient(cluster) as client, asyncio.TaskGroup() as tasks:
            await client.create_all(rack_nodes(RACKS))
            audit = Audit()
            helpers = [
                tasks.create_task(one) for one in (audit.watch(client), Kubelet(client).run())
            ]
            load = Load(client, audit, seed)
            report = await measure(Chaos(replicas, pg, link, load), load, audit, faults, seed)
            for helper in helpers:
                helper.cancel()
        link.close()
        replayed = replay(pg.url)
    hashes = set(report.pop("stateHashes"))
    return report | {"events": replayed["seq"], "hashesAgree": hashes == {replayed["stateHash"]}}


def describe(report: dict[str, Any]) -> str:
    rows = [
        [FAULTS[fault], str(figure["count"]), format_spread(figure)]
        for fault, figure in report["secondsToNextBind"].items()
    ]
    return (
        f"{markdown_table(['Fault', 'Times', 'Seconds until a new gang is bound'], rows)}\n\n"
        f"Median (range) on {report['machine']}. {report['podsBound']:,} pods were bound and "
        f"{report['events']:,} events logged. GPUs given twice: {report['gpusGivenTwice']}. "
        f"Half-started gangs left: {report['halfStartedGangs']}. Every replica's stateHash "
        f"equals the replay's: {'yes' if report['hashesAgree'] else 'NO'}."
    )


@click.command(context_settings={"show_default": True})
@click.option("--faults", type=click.IntRange(1), default=102)
@click.option("--seed", type=int, default=0, help="Orders the faults and shapes the load.")
@json_option
def main(faults: int, seed: int, as_json: bool) -> None:
    """Kill, freeze and cut off replicas under load, and check that nothing is lost."""
    report = uvloop.run(run(faults, seed))
    if as_json:
        print_json(report)
    else:
        click.echo(describe(report))
    if report["gpusGivenTwice"] or report["halfStartedGangs"] or not report["hashesAgree"]:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
