"""Memory and failover with 8,192 nodes and 65,536 running pods.

The first replica adopts the pods from their annotations, as after a move from HiveD.
"""

import asyncio
import time

import uvloop

from benchmarks import running_pods
from benchmarks.faults import Fault, leader_once_all_ready, strike
from benchmarks.harness import markdown_table, progress, spread
from benchmarks.sites import (
    GPUS_PER_NODE,
    NODES_PER_RACK,
    Site,
    cpu_seconds_once_quiet,
    new_site,
    peak_resident_mib,
)
from benchmarks.stopwatch import TEAM, Stopwatch
from tests.support.objects import rack_config, rack_nodes

RACKS = 512
TEAMS = ("a", "b", "c", "d")
FAULTS = {Fault.KILL_LEADER: "5 s", Fault.FREEZE_LEADER: "5 s", Fault.STOP_LEADER: "1 s"}


async def settle(site: Site) -> float:
    """Waits for all replicas to be ready and idle. Returns the most memory that one has had."""
    await leader_once_all_ready(site)
    await asyncio.gather(*(cpu_seconds_once_quiet(each.service) for each in site.replicas))
    return max(peak_resident_mib(replica.service) for replica in site.replicas)


async def measure(repeat: int) -> str:
    full_nodes = RACKS * NODES_PER_RACK
    shares = dict.fromkeys(TEAMS, full_nodes // len(TEAMS)) | {TEAM: NODES_PER_RACK}
    config = rack_config(shares, RACKS + 1, NODES_PER_RACK)  # one rack more, for the timed gang
    async with new_site() as site:
        nodes = rack_nodes(RACKS + 1, NODES_PER_RACK)
        await site.client.create_all(nodes)
        await running_pods.fill(site, [n["metadata"]["name"] for n in nodes[:full_nodes]], TEAMS)
        stopwatch, starts, peaks = Stopwatch(site), [], []
        for _ in range(2):
            began = time.perf_counter()
            replica = await site.serve(config)
            starts.append(time.perf_counter() - began)
            peaks.append(await settle(site))
            progress(f"ready in {starts[-1]:.0f} s, with {peaks[-1]:.0f} MiB")
        used = sum(each["gpusUsed"] for each in (await replica.get("/v1/clusters"))["items"])
        assert used == full_nodes * GPUS_PER_NODE, f"only {used} pods were adopted into cells"
        seconds: dict[Fault, list[float]] = {fault: [] for fault in FAULTS}
        for fault in list(FAULTS) * repeat:
            seconds[fault].append(await strike(site, fault, stopwatch))
            peaks.append(await settle(site))
            progress(f"{fault}: {seconds[fault][-1]:.2f} s, {peaks[-1]:.0f} MiB")
    rows = [
        ["The most memory that any replica ever held", f"{max(peaks):,.0f} MiB", "1,024 MiB"],
        *(
            [f"{fault}, until a new gang is bound", spread(seconds[fault], "s"), target]
            for fault, target in FAULTS.items()
        ),
        ["The first replica's start, with an empty database", f"{starts[0]:.0f} s", ""],
        ["A follower's start", f"{starts[1]:.0f} s", ""],
    ]
    return markdown_table([f"Each fault {repeat} times", "Result", "Target"], rows)


def report(repeat: int) -> str:
    return uvloop.run(measure(repeat))
