"""Where pods went, and what those that wait were told."""

from tests.support.kubernetes import waiting_message
from tests.support.waiting import eventually


async def nodes_of(kube, *names):
    return [pod["spec"]["nodeName"] for pod in await kube.bound(*names)]


async def unbound(kube, *names):
    pods = await kube.pods()
    return not any("nodeName" in pods[name]["spec"] for name in names)


async def told(kube, name, words):
    """Wait until the pod's reason to wait has these words."""

    async def says_so():
        assert words in waiting_message(await kube.get("Pod", name))
        return True

    await eventually(says_so)


async def all_bound(kube, count):
    """Wait until a controller has made so many pods, and each has a node."""

    async def made():
        pods = await kube.pods()
        return len(pods) == count and pods

    return await kube.bound(*await eventually(made))
