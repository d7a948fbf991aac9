"""The memory of a leader and a follower, while gangs and jobs come and go for 20 minutes."""

import asyncio
import itertools
import random

import uvloop

from benchmarks.faults import statuses
from benchmarks.harness import markdown_table, progress
from benchmarks.sites import new_site, resident_mib
from benchmarks.traffic import TEAMS, Audit, Traffic
from cellwright.dev.kubelet import Kubelet
from tests.support.jobs import JobClient, job, role, template
from tests.support.objects import rack_config, rack_nodes

MINUTES = 20
SHOWN_MINUTES = (1, 4, 8, 12, 16, 20)
RACKS = 8
STREAMS, JOB_STREAMS = 16, 4
KEEP_SECONDS = 30  # finished pods, which by default would pile up for a day
ENDED = ("succeeded", "failed", "cancelled")


async def submit_jobs(client: JobClient, seed: int) -> None:
    """Each job is asked about while it lives, and one in four is cancelled."""
    dice, brief = random.Random(seed), template(container={"command": ["sleep", "1"]})
    for number in itertools.count():
        workers = role(replicas=2, gpus=dice.choice((1, 4)), template=brief)
        name, team = f"job{seed}-{number}", dice.choice(TEAMS)
        body = job(name, workers, team=team, ttlSecondsAfterFinished=KEEP_SECONDS)
        job_id = await client.submit(body, headers={"Idempotency-Key": name})
        await client.get(job_id, "/explain")
        if number % 4 == 0:
            await client.cancel(job_id)
        while (await client.get(job_id))["state"] not in ENDED:
            await asyncio.sleep(0.5)


async def measure() -> str:
    rows = []
    async with new_site() as site:
        await site.client.create_all(rack_nodes(RACKS))
        config = rack_config(dict.fromkeys(TEAMS, RACKS), RACKS)
        replicas = [await site.serve(config) for _ in range(2)]
        audit = Audit()
        traffic = Traffic(site.client, audit)
        site.keep_running(audit.watch(site.client))
        site.keep_running(Kubelet(site.client).run())
        for _ in range(STREAMS):
            site.keep_running(traffic.stream())
        for seed in range(JOB_STREAMS):
            site.keep_running(submit_jobs(JobClient(replicas[seed % 2], None), seed))
        for minute in range(1, MINUTES + 1):
            await asyncio.sleep(60)
            for replica, path in itertools.product(replicas, ("/metrics", "/v1/queues")):
                assert (await replica.request("GET", path)).status == 200
            leader, _ = await statuses(site)
            assert leader["role"] == "leader", "the first replica lost its lease"
            memory = (f"{resident_mib(replica.service):.0f} MiB" for replica in replicas)
            row = [str(minute), f"{audit.binds:,}", f"{leader['seq']:,}", *memory]
            progress(" ".join(row))
            if minute in SHOWN_MINUTES:
                rows.append(row)
    assert not audit.given_twice, f"{audit.given_twice} GPUs were given twice"
    return markdown_table(["Minute", "Pods bound", "Events", "Leader", "Follower"], rows)


def report(repeat: int) -> str:
    """One run: it is a trend that is asked for."""
    return uvloop.run(measure())
