"""What every effector of one term works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

from controlplane.events import Event
from controlplane.gangs import PodInfo
from controlplane.state import State
from workers.kube.objects import Pod
from workers.kube.protocol import JSON, NO_ANSWER, Kube, KubeError
from workers.watchers.cluster import Watchers


@dataclass(frozen=True, slots=True)
class Context:
    kube: Kube
    watchers: Watchers
    state: State  # committed events only, whenever a coroutine runs
    holds_lease: Callable[[], bool]
    identity: str
    now_ms: Callable[[], int]

    async def write(
        self, method: str, path: str, body: object = None, content_type: str = JSON
    ) -> bytes:
        """The one way to change the cluster. Without the lease it fails like a lost request."""
        if not self.holds_lease():
            raise KubeError(NO_ANSWER, "this replica does not hold the lease")
        return await self.kube.request(method, path, body, content_type)

    def cached(self, info: PodInfo) -> Pod | None:
        pod = self.watchers.pods.objects.get((info.namespace, info.name))
        return pod if pod and pod.metadata.uid == info.uid else None

    def timestamp(self, fraction: str = "") -> str:
        """Now, as Kubernetes writes it. Events need `fraction=".%f"`."""
        now = datetime.fromtimestamp(self.now_ms() / 1000, UTC)
        return now.strftime(f"%Y-%m-%dT%H:%M:%S{fraction}Z")


class Effector(Protocol):
    def committed(self, events: Sequence[Event]) -> None:
        """A hint at what to look at. Called only while `run` runs."""
        ...

    async def run(self) -> None:
        """Scans the state for gaps, then closes new ones until cancelled."""
        ...
