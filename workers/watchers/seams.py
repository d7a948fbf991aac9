"""What adapters and refiners implement, and what they are handed."""

from typing import Any, NamedTuple, Protocol

from controlplane.gangs import GangSpec
from controlplane.shapes import PodShape
from workers.kube.cache import Kind, T
from workers.kube.objects import Pod


class PodProblem(Exception):
    """The pod cannot be placed as it stands. The message is shown on the pod."""


class Membership(NamedTuple):
    gang: GangSpec
    set_name: str
    shape: PodShape
    rank: int | None = None


class Lookup(Protocol):
    """Reads watched objects for one pod, which is translated again when any of them changes."""

    def get(self, kind: Kind[T], namespace: str, name: str) -> T | None:
        """Raises PodProblem if the object exists but cannot be read."""
        ...

    def all(self, kind: Kind[T]) -> list[T]:
        """Any change in the kind translates the pod again, so use it only for waiting pods."""
        ...


class Adapter(Protocol):
    """Recognises one source of gangs. The first adapter that answers decides."""

    @property
    def kinds(self) -> tuple[Kind[Any], ...]: ...

    def describe(self, pod: Pod, shape: PodShape, lookup: Lookup) -> Membership | None:
        """None if the pod is not of this source. Raises PodProblem."""
        ...


class Refiner(Protocol):
    """Adds what holds for pods of any source, after the adapter. All refiners run, in order."""

    @property
    def kinds(self) -> tuple[Kind[Any], ...]: ...

    def refine(self, pod: Pod, membership: Membership, lookup: Lookup) -> Membership:
        """Raises PodProblem."""
        ...
