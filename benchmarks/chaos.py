"""Three replicas under load, while things break. It fails if anything was lost.

One unbroken watch audits every bind, so the API server is taken away by cutting the replicas' way
to it.
"""

import asyncio
import json
import random
import subprocess
from typing import Any

import uvloop

from benchmarks.faults import Fault, leader_once_all_ready, statuses, strike
from benchmarks.harness import markdown_table, progress, spread
from benchmarks.sites import Site, new_site
from benchmarks.stopwatch import TEAM, Stopwatch
from benchmarks.traffic import Audit, Traffic
from cellwright.dev.kubelet import Kubelet
from cellwright.dev.workspace import HOST
from tests.support.objects import rack_config, rack_nodes
from tests.support.processes import CELLWRIGHT
from tests.support.proxy import Proxy

RACKS = 4
# The timed gang has a node to itself, so that only a fault makes it wait.
CONFIG = rack_config({"a": 4, "b": 3, TEAM: 1}, RACKS)
REPLICAS = 3
STREAMS = 10  # together they ask for more than there is
STRIKES = 17  # of each fault
SETTLE_SECONDS = 5.0


async def settled_hashes(site: Site) -> set[str]:
    """Once the log has stood still for a while."""
    await leader_once_all_ready(site)
    before = None
    async with asyncio.timeout(180):
        while (now := await statuses(site)) != before:
            before = now
            await asyncio.sleep(SETTLE_SECONDS)
    return {status["stateHash"] for status in now}


def verified_replay(database_url: str) -> dict[str, Any]:
    command = [*CELLWRIGHT, "replay", f"--database-url={database_url}", "--verify", "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


async def measure() -> str:
    dice, plan = random.Random(0), list(Fault) * STRIKES
    dice.shuffle(plan)
    seconds: dict[Fault, list[float]] = {fault: [] for fault in Fault}
    async with new_site() as site:
        link = Proxy(HOST, site.cluster.port)
        await link.listen()
        kubeconfig = site.cluster.write_kubeconfig(site.workspace.path / "linked", port=link.port)
        await site.client.create_all(rack_nodes(RACKS))
        for _ in range(REPLICAS):
            await site.serve(CONFIG, kubeconfig=kubeconfig)
        audit, stopwatch = Audit(), Stopwatch(site)
        traffic = Traffic(site.client, audit)
        site.keep_running(audit.watch(site.client))
        site.keep_running(Kubelet(site.client).run())
        async with asyncio.TaskGroup() as tasks:
            streams = [tasks.create_task(traffic.stream()) for _ in range(STREAMS)]
            for fault in plan:
                await asyncio.sleep(dice.uniform(0.5, 1.5))
                seconds[fault].append(await strike(site, fault, stopwatch, link))
                progress(f"{fault}: {seconds[fault][-1]:.2f} s")
            traffic.stopping = True
        hashes = await settled_hashes(site)
        link.close()
        replayed = verified_replay(site.postgres.url)

    left = [stream.result() for stream in streams]
    assert not audit.given_twice, f"{audit.given_twice} GPUs were given twice"
    assert not any(0 < len(audit.bound.keys() & pods) < len(pods) for pods in left), "half a gang"
    assert hashes == {replayed["stateHash"]}, "a replica's state is not the replay's"
    return markdown_table(
        [f"Fault, {STRIKES} times each", "Until a new gang is bound"],
        [[fault, spread(times, "s")] for fault, times in seconds.items()],
        f"Of {audit.binds:,} pods bound, none got a GPU that another had. No gang was left half "
        "started, and every replica's `stateHash` equalled the replay's.",
    )


def report(repeat: int) -> str:
    """One run, since each fault is repeated within it."""
    return uvloop.run(measure())
