"""All of a replica's watches, and the way from them into the leader's draft."""

import asyncio
from collections.abc import Callable, Iterable

from controlplane import intake
from controlplane.draft import Draft
from controlplane.gangs import PodInfo
from controlplane.state import State
from workers.jobs.findings import Findings
from workers.kube.cache import Key
from workers.kube.objects import Node, Object, pod_path
from workers.kube.protocol import Kube, KubeError
from workers.watchers.feeds import Feed, ObjectFeed
from workers.watchers.lookup import Caches
from workers.watchers.names import SchedulerNames
from workers.watchers.node_facts import NodeFacts
from workers.watchers.nodes import NAMESPACES, NODES, node_info
from workers.watchers.pod_feed import PodFeed
from workers.watchers.pods import PODS

OBJECTS_PER_ROUND = 1024  # of each kind
MAX_PODS_TO_CONFIRM = 32  # with more in doubt, one list is cheaper


class Watchers:
    """Every replica keeps the caches warm, so that a takeover lists nothing."""

    def __init__(
        self, kube: Kube, scheduler_names: Iterable[str], wake: Callable[[], None]
    ) -> None:
        self.caches = caches = Caches(kube)
        self.pods = caches[PODS]
        self.pod_feed = PodFeed(caches, SchedulerNames(scheduler_names), wake)
        self.findings = Findings(wake)
        self.reconciling = True
        self._kube = kube
        nodes = ObjectFeed(
            caches[NODES], wake, self._observe_node, lambda state: _keys(state.nodes)
        )
        self.node_facts = NodeFacts(caches, lambda name: nodes.touch(("", name)))
        # In this order: a pod is judged by the nodes and namespaces that came before it.
        self._feeds: list[Feed] = [
            nodes,
            ObjectFeed(
                caches[NAMESPACES], wake, _observe_namespace, lambda state: _keys(state.namespaces)
            ),
            self.pod_feed,
            self.findings,
        ]

    @property
    def synced(self) -> bool:
        return all(cache.synced.is_set() for cache in self.caches.by_kind.values())

    @property
    def reachable(self) -> bool:
        """False from a failure of the pod watch until it is connected again."""
        return not self.pods.failing

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for cache in self.caches.by_kind.values():
                tasks.create_task(cache.run())

    async def lead(self, state: State) -> None:
        """Queues the whole cluster, once the caches have caught up with the last leader's."""
        self.follow()
        for cache in self.caches.by_kind.values():
            await cache.synced.wait()
        await asyncio.gather(self.pods.catch_up(), self.caches[NODES].catch_up())
        # A pod that a lagging cache lacks would be taken for gone, and its GPUs given out again.
        in_doubt = self.pod_feed.ahead_of_cache(state)
        if len(in_doubt) > MAX_PODS_TO_CONFIRM or not all(
            await asyncio.gather(*map(self._is_gone, in_doubt))
        ):
            await self.pods.catch_up(relist=True)
        for feed in self._feeds:
            feed.lead(state)

    def follow(self) -> None:
        self.reconciling = True
        for feed in self._feeds:
            feed.follow()

    def feed(self, draft: Draft) -> bool:
        """Tells the core a bounded amount of news. True if there is more."""
        more = any(feed.feed(draft, OBJECTS_PER_ROUND) for feed in self._feeds)
        if self.reconciling and self.pod_feed.reconciled:
            self.reconciling = False
        return more

    def _observe_node(self, draft: Draft, key: Key, node: Node | None) -> None:
        if node:
            intake.observe_node(draft, self.node_facts.complete(node_info(node)))
        else:
            intake.observe_node_gone(draft, key[1])

    async def _is_gone(self, pod: PodInfo) -> bool:
        try:
            await self._kube.request("GET", pod_path(pod.namespace, pod.name))
        except KubeError as error:
            return error.status == 404
        return False


def _keys(names: Iterable[str]) -> list[Key]:
    return [("", name) for name in names]


def _observe_namespace(draft: Draft, key: Key, namespace: Object | None) -> None:
    intake.observe_namespace(draft, key[1], namespace.metadata.labels if namespace else None)
