"""Submitting jobs beside creating pods, and with a long queue.

Both servers check the caller's token, and wait for the disk before they answer. Cellwright is
called without TLS. No node exists, so every job stays queued and every pod pending.
"""

import asyncio
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable

import aiohttp
import uvloop

from benchmarks.harness import Figures, columns, markdown_table, median, ratio, runs_of
from benchmarks.sites import Site, new_site
from cellwright.dev.client import CONNECTIONS
from tests.support.jobs import job
from tests.support.objects import pod, rack_config

SHORT_QUEUE, LONG_QUEUE = 100, 100_000
BURST = 3_000
SAMPLES = 50

ROWS = {  # the two figures, their unit, and the target for their ratio
    "Jobs submitted a second, against pods created": ("submits", "pods", "", "at least 2"),
    "One submit, with 100,000 jobs queued against 100": ("late", "early", "ms", "at most 2"),
    "A page of 100 jobs, likewise": ("latePage", "earlyPage", "ms", "at most 2"),
}

Call = Callable[[], Awaitable[object]]


async def per_second(call: Call, times: int) -> float:
    turns = iter(range(times))

    async def client() -> None:
        for _ in turns:
            await call()

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(CONNECTIONS)))
    return times / (time.perf_counter() - began)


async def median_ms(call: Call) -> float:
    samples = []
    for _ in range(SAMPLES):
        began = time.perf_counter()
        await call()
        samples.append(time.perf_counter() - began)
    return 1_000 * statistics.median(samples)


class Api:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._numbers = itertools.count()
        self.submitted = 0

    async def submit(self) -> None:
        name = f"job{next(self._numbers)}"
        headers = {"Idempotency-Key": name}
        async with self._session.post("/v1/jobs", json=job(name), headers=headers) as answer:
            await answer.read()
        self.submitted += 1

    async def page(self) -> None:
        async with self._session.get(f"/v1/jobs?state=queued&limit={SHORT_QUEUE}") as answer:
            assert len((await answer.json())["items"]) == SHORT_QUEUE


async def jobs_figures(site: Site) -> Figures:
    replica = await site.serve(rack_config({"a": 2}), auth="kubernetes")
    headers = {"Authorization": f"Bearer {site.cluster.token}"}
    async with aiohttp.ClientSession(
        replica.url, headers=headers, raise_for_status=True
    ) as session:
        api = Api(session)
        await per_second(api.submit, SHORT_QUEUE)
        figures = {"earlyPage": await median_ms(api.page), "early": await median_ms(api.submit)}
        figures["submits"] = await per_second(api.submit, BURST)
        await per_second(api.submit, LONG_QUEUE - api.submitted)
        figures |= {"latePage": await median_ms(api.page), "late": await median_ms(api.submit)}
    replica.kill()  # so that the API server has no watch of ours to feed
    return figures


async def pods_per_second(site: Site) -> float:
    numbers = itertools.count()

    async def create() -> None:
        await site.client.create(pod(f"pod{next(numbers)}", 8))

    await per_second(create, SHORT_QUEUE)
    return await per_second(create, BURST)


async def measure() -> Figures:
    async with new_site(durable_etcd=True) as site:
        return {**await jobs_figures(site), "pods": await pods_per_second(site)}


def report(repeat: int) -> str:
    found = columns([uvloop.run(measure()) for _ in range(repeat)])
    rows = [
        [title, median(found[a], unit), median(found[b], unit), ratio(found[a], found[b]), target]
        for title, (a, b, unit, target) in ROWS.items()
    ]
    return markdown_table([runs_of(repeat), "", "Against", "Ratio", "Target"], rows)
