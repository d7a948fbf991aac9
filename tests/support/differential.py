"""Asking the real kube-scheduler which nodes fit a pod, without letting it bind any."""

import math

import pytest
from aiohttp import web

from cellwright.dev.workspace import HOST
from tests.support.kubernetes import condition
from tests.support.waiting import eventually

ORACLE = "default-scheduler"
PODS_PER_WORLD = 50


def pytest_addoption(parser):
    parser.addoption(
        "--fit-cases",
        type=int,
        default=100,
        help="how many generated pods to compare with kube-scheduler",
    )


def pytest_generate_tests(metafunc):
    if "world_seed" in metafunc.fixturenames:
        worlds = math.ceil(metafunc.config.getoption("--fit-cases") / PODS_PER_WORLD)
        metafunc.parametrize("world_seed", range(worlds))


@pytest.fixture
async def kube_scheduler_verdicts(kube, kube_scheduler):
    """Call it once the cluster is set up. Gives each waiting pod's nodes, and its reason."""
    passed = {}

    async def refuse_all(request):
        # An extender is shown the nodes that passed kube-scheduler's own filters, if any did.
        asked = await request.json()
        passed[asked["Pod"]["metadata"]["name"]] = set(asked["NodeNames"])
        return web.json_response({"NodeNames": []})

    async def judged():
        waiting = [pod for pod in await kube.list("Pod") if pod["spec"]["schedulerName"] == ORACLE]
        said = {pod["metadata"]["name"]: condition(pod, "PodScheduled") for pod in waiting}
        assert all(said.values())
        return {name: (passed.get(name, set()), each["message"]) for name, each in said.items()}

    async def verdicts():
        url = f"http://{HOST}:{runner.addresses[0][1]}"
        extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}
        kube_scheduler({"percentageOfNodesToScore": 100, "extenders": [extender]})
        return await eventually(judged)

    app = web.Application()
    app.router.add_post("/filter", refuse_all)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, HOST, 0).start()
    yield verdicts
    await runner.cleanup()
