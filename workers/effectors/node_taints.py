"""Keeps other schedulers' GPU pods off nodes where GPUs are taken that Kubernetes does not count.

A taint cannot tell one pod from another, so a pod without GPUs that it stops gets a toleration.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from controlplane.model import events as e
from controlplane.state.effects import Bind
from controlplane.views.gpu_conflicts import is_exposed
from workers.effectors.context import EffectorContext
from workers.effectors.pacing import DependencyNotReady, RequestLimiter
from workers.kube.cache import Key
from workers.kube.nodes import Node
from workers.kube.pods import Pod, pod_path
from workers.kube.protocol import JSON_PATCH, KubeError
from workers.translate.hived.spec import ENABLE_RESOURCE
from workers.translate.nodes import IN_USE_TAINT, NODES
from workers.translate.requests import accelerator_of, asks_for
from workers.translate.scheduler_names import OWN_NAME

log = logging.getLogger(__name__)

SWEEP_SECONDS = 2.0
WRITES_AT_ONCE = 8

_Patch = list[dict[str, object]]


class NodeTaints:
    def __init__(self, context: EffectorContext, limiter: RequestLimiter, extender: bool) -> None:
        """An `extender` gets its own pods through kube-scheduler, so they need the toleration."""
        self._context = context
        self._limiter = limiter
        self._extender = extender
        self._nodes = context.watchers.caches[NODES].objects
        self._to_check: dict[str, None] = {}
        self._to_tolerate: dict[Key, None] = {}
        self._tainted: set[str] = set()  # as of the last sweep, and those asked for since
        self._unneeded: set[str] = set()  # at the last sweep
        # Since the last sweep: each node as it was cached at a write, and whether that set a taint.
        self._written: dict[str, tuple[Node, bool]] = {}
        self._writing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._work = asyncio.Event()
        self._last_error = ""

    def committed(self, events: Sequence[e.Event]) -> None:
        for event in events:
            if isinstance(event, e.GangPlaced | e.SlotsGranted):
                for slot in event.slots:
                    if slot.node not in self._tainted and self._needs_taint(slot.node):
                        self._to_check[slot.node] = None
                        self._work.set()

    async def before_bind(self, context: EffectorContext, bind: Bind) -> None:
        """A sharer starts only once other schedulers are kept off its GPU."""
        node = bind.slot.node
        if bind.slot.fraction and self._needs_taint(node):
            async with self._limiter.acquire(bind.gang.id):
                if not await self._set_taint(node):
                    raise DependencyNotReady(f"its node does not have the taint {IN_USE_TAINT} yet")

    async def run(self) -> None:
        pods = self._context.watchers.pods
        pods.listeners.append(self._pod_changed)
        try:
            for pod in pods.objects.values():
                self._pod_changed(None, pod)
            while True:
                self._sweep()
                await self._write_all()
                with suppress(TimeoutError):
                    async with asyncio.timeout(SWEEP_SECONDS):
                        while True:
                            await self._work.wait()
                            await self._write_all()
        finally:
            pods.listeners.remove(self._pod_changed)

    def _needs_taint(self, name: str) -> bool:
        state = self._context.state
        machine = state.machines.get(name)
        return state.config.settings.taint_nodes and machine is not None and is_exposed(machine)

    def _sweep(self) -> None:
        """A taint goes only at the second sweep, so that it stays from one job to the next."""
        self._written.clear()
        self._tainted = {
            name
            for (_, name), node in self._nodes.items()
            if any(taint.key == IN_USE_TAINT for taint in node.spec.taints)
        }
        needed = set(filter(self._needs_taint, self._context.state.cells.hosts))
        earlier, self._unneeded = self._unneeded, self._tainted - needed
        self._to_check = dict.fromkeys(
            sorted((needed - self._tainted) | (earlier & self._unneeded))
        )

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and self._is_stopped_needlessly(new):
            self._to_tolerate[new.metadata.key] = None
            self._work.set()

    def _is_stopped_needlessly(self, pod: Pod) -> bool:
        condition, spec = pod.status.condition("PodScheduled"), pod.spec
        if spec.node_name or not (condition or self._extender):
            return False
        if any(each.key == IN_USE_TAINT for each in spec.tolerations):
            return False
        if self._extender and self._tainted and asks_for(spec, ENABLE_RESOURCE):
            return spec.scheduler_name != OWN_NAME
        if not (condition and "untolerated taint" in condition.message):
            return False
        # Newer releases of kube-scheduler do not say which taint.
        is_ours = IN_USE_TAINT in condition.message or (
            bool(self._tainted) and "untolerated taint(s)" in condition.message
        )
        return is_ours and not (spec.resource_claims or accelerator_of(spec))

    async def _write_all(self) -> None:
        async def write_some() -> None:
            while self._to_check or self._to_tolerate:
                await self._limiter.throttle()
                if self._to_check:
                    await self._set_taint(self._to_check.popitem()[0])
                elif self._to_tolerate:
                    await self._tolerate(self._to_tolerate.popitem()[0])

        self._work.clear()
        await asyncio.gather(*(write_some() for _ in range(WRITES_AT_ONCE)))

    async def _set_taint(self, name: str) -> bool:
        """Whether the node now has the taint if it needs it, and otherwise not."""
        async with self._writing.setdefault(name, asyncio.Lock()):
            node, needed = self._nodes.get(("", name)), self._needs_taint(name)
            if node is None:
                return False
            if (written := self._written.get(name)) and written[0] is node:
                return written[1] == needed
            if needed == any(taint.key == IN_USE_TAINT for taint in node.spec.taints):
                return True
            if await self._write_taint(node, needed):  # the next sweep tries again
                return False
            self._written[name] = (node, needed)
            return True

    async def _write_taint(self, node: Node, needed: bool) -> KubeError | None:
        name, keys = node.metadata.name, [taint.key for taint in node.spec.taints]
        if needed:
            self._tainted.add(name)
            patch = _append("/spec/taints", {"key": IN_USE_TAINT, "effect": "NoSchedule"}, keys)
        else:
            self._tainted.discard(name)
            at = f"/spec/taints/{keys.index(IN_USE_TAINT)}"
            patch = [
                {"op": "test", "path": f"{at}/key", "value": IN_USE_TAINT},
                {"op": "remove", "path": at},
            ]
        return await self._patch(f"{NODES.path}/{name}", patch)

    async def _tolerate(self, key: Key) -> None:
        pod = self._context.watchers.pods.objects.get(key)
        if pod is None or not self._is_stopped_needlessly(pod):
            return
        toleration = {"key": IN_USE_TAINT, "operator": "Exists", "effect": "NoSchedule"}
        patch: _Patch = [{"op": "test", "path": "/metadata/uid", "value": pod.metadata.uid}]
        patch += _append("/spec/tolerations", toleration, pod.spec.tolerations)
        error = await self._patch(pod_path(*key), patch)
        if error and error.transient:
            asyncio.get_running_loop().call_later(SWEEP_SECONDS, self._pod_changed, None, pod)

    async def _patch(self, path: str, patch: _Patch) -> KubeError | None:
        try:
            await self._context.write("PATCH", path, patch, JSON_PATCH)
        except KubeError as error:
            expected = error.transient or error.status in (404, 409, 422)  # the cache was behind
            if not expected and self._last_error != str(error.status):
                self._last_error = str(error.status)
                log.warning("cannot set the taint %s, or a toleration: %s", IN_USE_TAINT, error)
            return error
        return None


def _append(path: str, item: object, present: Sequence[object]) -> _Patch:
    """It never replaces what someone else has added meanwhile."""
    if present:
        return [{"op": "add", "path": f"{path}/-", "value": item}]
    return [
        {"op": "test", "path": path, "value": None},
        {"op": "add", "path": path, "value": [item]},
    ]
