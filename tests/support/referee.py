"""Judges a scheduler from outside, by every change to pods that the API server records."""

import asyncio
from contextlib import asynccontextmanager, suppress

import yaml

from tests.support.objects import BIND_INFO, HIVED, ISOLATION, gpus_of, pod
from tests.support.waiting import eventually


class Referee:
    """No GPU may belong to two live pods, and only pods named in `may_go` may be deleted."""

    def __init__(self, kube):
        self._kube = kube
        self._holders = {}
        self._marks = 0
        self._seen = set()
        self.may_go = set()
        self.fouls = []

    async def run(self):
        async for change, found in self._kube.watch("Pod"):
            name = found["metadata"]["name"]
            self._seen.add(name)
            leaving = change == "DELETED" or "deletionTimestamp" in found["metadata"]
            if leaving and name not in self.may_go:
                self.fouls.append(f"{name} was evicted")
            self._holders = {gpu: holder for gpu, holder in self._holders.items() if holder != name}
            if change != "DELETED" and found["status"]["phase"] not in ("Succeeded", "Failed"):
                for gpu in held_gpus(found):
                    if self._holders.setdefault(gpu, name) != name:
                        self.fouls.append(f"{name} and {self._holders[gpu]} both hold {gpu}")

    async def catch_up(self):
        """Wait until the watch has shown all that happened before this call."""
        self._marks += 1
        mark = f"referee-mark-{self._marks}"
        await self._kube.create(pod(mark, namespace="kube-public", schedulerName="nobody"))
        await eventually(lambda: mark in self._seen)


@asynccontextmanager
async def refereed(kube):
    referee = Referee(kube)
    task = asyncio.create_task(referee.run())
    try:
        await referee.catch_up()
        yield referee
        await referee.catch_up()
        assert not referee.fouls
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def held_gpus(found):
    """The (node, GPU index) pairs of a pod, under the old annotation or the new."""
    annotations = found["metadata"].get("annotations", {})
    indices = annotations.get(ISOLATION) or annotations.get(HIVED + "pod-gpu-isolation")
    node = found["spec"].get("nodeName")
    return [(node, int(index)) for index in indices.split(",")] if node and indices else []


def check_binding(found, gpus):
    """A bound pod has so many GPUs, and its bind info tells the same story."""
    node, indices = found["spec"]["nodeName"], sorted(gpus_of(found))
    assert len(indices) == len(set(indices)) == gpus
    info = yaml.safe_load(found["metadata"]["annotations"][BIND_INFO])
    assert (info["node"], sorted(info["leafCellIsolation"])) == (node, indices)
    assert (node, indices) in [
        (slot["physicalNode"], sorted(slot["physicalLeafCellIndices"]))
        for member in info["affinityGroupBindInfo"]
        for slot in member["podPlacements"]
    ]
