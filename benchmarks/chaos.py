"""Three replicas under load, while things break. It fails if anything was lost.

One unbroken watch audits every bind, so the API server is taken away by cutting the replicas' way
to it.
"""

import asyncio
import itertools
import json
import random
import shutil
import subprocess
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import uvloop

from benchmarks.faults import DATABASE, Backends, Fault, leader_once_all_ready, statuses, strike
from benchmarks.harness import markdown_table, progress, spread
from benchmarks.job_traffic import TEAM as JOBS_TEAM
from benchmarks.job_traffic import JobTraffic
from benchmarks.sites import Site, new_site
from benchmarks.stopwatch import TEAM, Stopwatch
from benchmarks.traffic import BURST_SECONDS, Audit, Bursts, Traffic
from cellwright.dev.kubelet import Kubelet
from cellwright.dev.workspace import HOST
from controlplane.model import events as e
from controlplane.state.state import State
from controlplane.store import chain
from controlplane.store.database import Database
from controlplane.store.model import Position
from controlplane.store.postgres import PostgresStore
from tests.support.objects import rack_config, rack_nodes
from tests.support.processes import CELLWRIGHT
from tests.support.proxy import Proxy
from tests.support.standby import Pair, ask, with_standby

RACKS = 4
# The timed gang has a node to itself, so that only a fault makes it wait.
CONFIG = rack_config({"a": 3, "b": 3, JOBS_TEAM: 1, TEAM: 1}, RACKS)
REPLICAS = 3
STREAMS = 10  # together they ask for more than there is
JOB_STREAMS = 3  # so that one job is always queued
FAULTS = 1_000
FAULTS_PER_RUN = 100  # each run has its own cluster, seed and audit
STALL_SECONDS = 120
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


async def claimants_started(database_url: str, audit: Audit) -> dict[str, bool]:
    """For each gang that the log shows evicting, whether the API server saw a pod of it bound."""
    database, state, position = Database(database_url), State(), Position()
    started: dict[str, bool] = {}
    while entries := await PostgresStore(database).read(position.seq, 1_000):
        for entry in entries:
            event, position = chain.fold_entry(state, position, entry), entry.position
            if isinstance(event, e.GangPlaced):
                members = state.members[event.gang]
                if any(slot.blockers for slot in members.slots.values()):
                    was_bound = not audit.ever_bound.isdisjoint(members.pods)
                    started[event.gang] = was_bound or event.gang in audit.job_pods
    await database.close()
    return started


@dataclass
class Outcome:
    """Of one run."""

    seconds: list[tuple[Fault, float]] = field(default_factory=list)
    needless_failovers: int = 0
    binds: int = 0
    jobs: int = 0
    claimants: int = 0


async def start_replicas(site: Site, postgres: Pair, dice: random.Random) -> Backends:
    await ask(postgres.url, f"CREATE DATABASE {DATABASE}")
    links = [Proxy(HOST, postgres.primary.port) for _ in range(REPLICAS)]
    api_link = Proxy(HOST, site.cluster.port)
    for link in (api_link, *links):
        await link.listen()
    kubeconfig = site.cluster.write_kubeconfig(site.workspace.path / "linked", port=api_link.port)
    await site.client.create_all(rack_nodes(RACKS))
    for link in links:
        await site.serve(CONFIG, kubeconfig=kubeconfig, database_url=link.reroute(url_of(postgres)))
    return Backends(api_link, postgres, links, dice)


def url_of(postgres: Pair) -> str:
    return f"{postgres.url.rpartition('/')[0]}/{DATABASE}"


async def strike_all(
    site: Site, backends: Backends, bursts: Bursts, plan: list[Fault], seed: int
) -> Outcome:
    outcome, stopwatch = Outcome(), Stopwatch(site)
    read_epoch = partial(ask, url_of(backends.postgres), "SELECT epoch FROM head")
    epoch = await read_epoch()
    for number, fault in enumerate(plan, start=1):
        async with asyncio.timeout(STALL_SECONDS):
            await leader_once_all_ready(site)
            bursts.start(BURST_SECONDS)
            await asyncio.sleep(backends.dice.uniform(0.3, BURST_SECONDS))
            needless = await read_epoch() != epoch
            seconds = await strike(site, fault, stopwatch, backends)
            if needless or fault is not Fault.KILL_FOLLOWER:
                epoch = await read_epoch()
        outcome.seconds.append((fault, seconds))
        outcome.needless_failovers += needless
        remark = ", after a needless failover" if needless else ""
        progress(f"{time.strftime('%T')} seed {seed}, {number}. {fault}: {seconds:.2f} s{remark}")
    return outcome


async def audited(site: Site, backends: Backends, plan: list[Fault], seed: int) -> Outcome:
    audit, bursts, url = Audit(), Bursts(random.Random(seed)), url_of(backends.postgres)
    traffic, jobs = Traffic(site.client, audit, bursts, seed), JobTraffic(site, audit, bursts, seed)
    site.keep_running(audit.watch(site.client))
    site.keep_running(Kubelet(site.client).run())
    async with asyncio.timeout(None) as deadline, asyncio.TaskGroup() as tasks:
        streams = [tasks.create_task(traffic.stream()) for _ in range(STREAMS)]
        for _ in range(JOB_STREAMS):
            tasks.create_task(jobs.stream())
        outcome = await strike_all(site, backends, bursts, plan, seed)
        traffic.stopping = jobs.stopping = True
        bursts.start(STALL_SECONDS)
        deadline.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)  # for the last jobs
    hashes = await settled_hashes(site)
    lost = await jobs.lost(backends.undone)
    replayed = await asyncio.to_thread(verified_replay, url)
    claimants = await claimants_started(url, audit)
    left = [stream.result() for stream in streams]
    in_vain = [gang for gang, started in claimants.items() if not started]
    assert not audit.given_twice, f"{audit.given_twice} GPUs were given twice"
    assert not lost, f"jobs were lost: {lost}"
    assert not jobs.run_twice(), f"jobs ran twice: {jobs.run_twice()}"
    assert not in_vain, f"gangs evicted others and never started: {in_vain}"
    assert not any(0 < len(audit.bound.keys() & pods) < len(pods) for pods in left), "half a gang"
    assert hashes == {replayed["stateHash"]}, "a replica's state is not the replay's"
    return replace(outcome, binds=audit.binds, jobs=len(jobs.submitted), claimants=len(claimants))


async def keep_evidence(site: Site, postgres: Pair, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for replica in site.replicas:
        shutil.copy(replica.service.log_file, folder)
    events = "SELECT string_agg(seq || ' ' || body, chr(10) ORDER BY seq) FROM events"
    (folder / "events.txt").write_text(await ask(url_of(postgres), events))


async def measure(plan: list[Fault], seed: int, logs: Path | None) -> Outcome:
    async with new_site() as site, with_standby(site.postgres) as postgres:
        backends = await start_replicas(site, postgres, random.Random(seed))
        try:
            return await audited(site, backends, plan, seed)
        finally:
            for link in (backends.api_server_link, *backends.database_links):
                link.close()
            if logs:
                await keep_evidence(site, postgres, logs / f"seed-{seed}")


def run(faults: int, seed: int, logs: Path | None) -> Outcome | None:
    """None if it failed."""
    plan = list(itertools.islice(itertools.cycle(Fault), seed, seed + faults))
    random.Random(seed).shuffle(plan)
    try:
        return uvloop.run(measure(plan, seed, logs))
    except Exception:
        progress(f"seed {seed} FAILED\n{traceback.format_exc()}")
        return None


def table(outcomes: list[Outcome]) -> str:
    timed = [each for outcome in outcomes for each in outcome.seconds]
    seconds = {kind: [took for fault, took in timed if fault is kind] for kind in Fault}
    return markdown_table(
        ["Fault", "Times", "Until a new gang is bound"],
        [[kind, str(len(times)), spread(times, "s")] for kind, times in seconds.items() if times],
        f"In {len(timed):,} faults, {sum(one.binds for one in outcomes):,} pods were bound, and "
        f"none got a GPU that another had. Of {sum(one.jobs for one in outcomes):,} jobs, none ran "
        "twice, and none was lost unless it was newer than a restored backup. All "
        f"{sum(one.claimants for one in outcomes):,} gangs that evicted others started. No gang "
        "was left half started, and every replica's `stateHash` equalled the replay's. Failovers "
        f"that no fault called for: {sum(one.needless_failovers for one in outcomes)}.",
    )


def run_all(faults: int, first_seed: int = 0, at_once: int = 1, logs: Path | None = None) -> str:
    sizes = [min(FAULTS_PER_RUN, faults - done) for done in range(0, faults, FAULTS_PER_RUN)]
    passed: list[Outcome] = []
    with ProcessPoolExecutor(at_once) as pool:
        runs = [pool.submit(run, size, seed, logs) for seed, size in enumerate(sizes, first_seed)]
        for finished in as_completed(runs):
            if outcome := finished.result():
                passed.append(outcome)
                progress(f"{len(passed)} of {len(runs)} runs have passed:\n{table(passed)}")
    assert len(passed) == len(runs), f"{len(runs) - len(passed)} of {len(runs)} runs failed"
    return table(passed)


def report(repeat: int) -> str:
    """One run alone, since each fault is repeated within it, and its times need an idle machine."""
    return run_all(FAULTS_PER_RUN)


@click.command(help="Prints the figures, and leaves the docs alone.")
@click.option("--faults", type=click.IntRange(1), default=FAULTS, show_default=True)
@click.option("--first-seed", type=click.IntRange(0), default=0, help="The next run has the next.")
@click.option("--at-once", type=click.IntRange(1), default=1, help="Runs side by side.")
@click.option("--logs", type=click.Path(path_type=Path), help="A folder for each run's logs.")
def main(faults: int, first_seed: int, at_once: int, logs: Path | None) -> None:
    click.echo(run_all(faults, first_seed, at_once, logs))


if __name__ == "__main__":
    main()
