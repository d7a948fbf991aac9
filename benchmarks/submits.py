"""Submitting jobs beside creating pods, and with a long queue: python -m benchmarks.submits

Both servers check the caller's token, and wait for the disk before they answer. Cellwright is
called without TLS. No node exists, so every job stays queued and every pod pending.
"""

import asyncio
import itertools
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp
import click
import uvloop
import yaml

from benchmarks.harness import format_spread, machine, markdown_table, ratio, repeat_option, spread
from cellwright.commands.common import json_option, print_json
from cellwright.dev.client import CONNECTIONS, KubeClient
from cellwright.dev.cluster import Cluster, local_cluster
from cellwright.dev.postgres import local_postgres
from cellwright.dev.workspace import HOST, Workspace
from tests.support.jobs import job
from tests.support.objects import pod, rack_config

SHORT_QUEUE = 100
SAMPLES = 50
READY_SECONDS = 120

FIGURES = {
    "submitsPerSecond": "Jobs submitted a second",
    "podsPerSecond": "Pods created a second",
    "submitMsShort": "One submit (ms), short queue",
    "submitMsLong": "One submit (ms), long queue",
    "pageMsShort": "A page of 100 jobs (ms), short queue",
    "pageMsLong": "A page of 100 jobs (ms), long queue",
}
RATIOS = {
    "submitsToPods": ("submitsPerSecond", "podsPerSecond", "Submits to pod creations (goal: 2+)"),
    "submitLongToShort": ("submitMsLong", "submitMsShort", "Submit, long to short (goal: to 2)"),
    "pageLongToShort": ("pageMsLong", "pageMsShort", "Page, long to short (goal: to 2)"),
}

Call = Callable[[], Awaitable[object]]


class Load(NamedTuple):
    burst: int
    queued: int
    clients: int


async def per_second(call: Call, times: int, clients: int) -> float:
    turns = iter(range(times))

    async def client() -> None:
        for _ in turns:
            await call()

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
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

    async def ready(self) -> None:
        async with asyncio.timeout(READY_SECONDS):
            while True:
                with suppress(aiohttp.ClientError):
                    async with self._session.get("/readyz"):
                        return
                await asyncio.sleep(0.1)

    async def submit(self) -> None:
        name = f"job{next(self._numbers)}"
        headers = {"Idempotency-Key": name}
        async with self._session.post("/v1/jobs", json=job(name), headers=headers) as answer:
            await answer.read()
        self.submitted += 1

    async def page(self) -> None:
        async with self._session.get(f"/v1/jobs?state=queued&limit={SHORT_QUEUE}") as answer:
            assert len((await answer.json())["items"]) == SHORT_QUEUE


async def measure(cluster: Cluster, url: str, load: Load) -> dict[str, float]:
    headers = {"Authorization": f"Bearer {cluster.token}"}
    async with aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as session:
        api = Api(session)
        await api.ready()
        await per_second(api.submit, SHORT_QUEUE, load.clients)
        figures = {"pageMsShort": await median_ms(api.page)}
        figures["submitMsShort"] = await median_ms(api.submit)
        figures["submitsPerSecond"] = await per_second(api.submit, load.burst, load.clients)
        await per_second(api.submit, max(0, load.queued - api.submitted), load.clients)
        figures["pageMsLong"] = await median_ms(api.page)
        figures["submitMsLong"] = await median_ms(api.submit)
        return figures


async def pods_per_second(cluster: Cluster, load: Load) -> float:
    async with KubeClient(cluster) as kube:
        numbers = itertools.count()

        async def create() -> None:
            await kube.create(pod(f"pod{next(numbers)}", 8))

        await per_second(create, SHORT_QUEUE, load.clients)
        return await per_second(create, load.burst, load.clients)


def run_once(load: Load) -> dict[str, float]:
    with local_cluster(durable=True) as cluster:
        with local_postgres(durable=True) as postgres, Workspace() as workspace:
            (workspace.path / "config.yaml").write_text(yaml.safe_dump(rack_config({"a": 2})))
            address = f"{HOST}:{workspace.free_port()}"
            flags = [
                "--config=config.yaml",
                f"--database-url={postgres.url}",
                f"--kubeconfig={cluster.kubeconfig}",
                f"--listen={address}",
            ]
            workspace.start("cellwright", [sys.executable, "-m", "cellwright", "serve", *flags])
            figures = uvloop.run(measure(cluster, f"http://{address}", load))
        # Cellwright has stopped, so the API server has no watch of ours to feed.
        return figures | {"podsPerSecond": uvloop.run(pods_per_second(cluster, load))}


def summarize(runs: list[dict[str, float]], queued: int) -> dict[str, Any]:
    columns = {key: [figures[key] for figures in runs] for key in FIGURES}
    return {
        "machine": machine(),
        "queued": queued,
        "repeat": len(runs),
        "figures": {key: spread(column) for key, column in columns.items()},
        "ratios": {key: ratio(columns[a], columns[b]) for key, (a, b, _) in RATIOS.items()},
    }


@click.command(help=__doc__)
@click.option("--burst", type=click.IntRange(1), default=3_000, help="Submits, and pods, to time.")
@click.option("--queued", type=click.IntRange(1), default=100_000, help="The long queue.")
@click.option("--clients", type=click.IntRange(1, CONNECTIONS), default=CONNECTIONS)
@repeat_option
@json_option
def main(burst: int, queued: int, clients: int, repeat: int, as_json: bool) -> None:
    result = summarize([run_once(Load(burst, queued, clients)) for _ in range(repeat)], queued)
    if as_json:
        print_json(result)
        return
    rows = [(words, format_spread(result["figures"][key])) for key, words in FIGURES.items()]
    rows += [(words, format_spread(result["ratios"][key])) for key, (*_, words) in RATIOS.items()]
    click.echo(f"Queues of {SHORT_QUEUE} and {queued:,}; {clients} clients; median of {repeat}")
    click.echo(f"{machine()}\n")
    click.echo(markdown_table(("Measure", "Result"), rows))


if __name__ == "__main__":
    main()
