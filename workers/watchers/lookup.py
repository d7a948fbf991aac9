"""The caches of all watched kinds, and which pods were translated from which objects."""

from collections.abc import Callable
from functools import partial
from typing import Any

from workers.kube.cache import Cache, Key, Kind, T
from workers.kube.objects import Object
from workers.kube.protocol import Kube
from workers.watchers.seams import PodProblem

_Dependency = tuple[Kind[Any], Key | None]  # None stands for the whole kind


class Caches:
    """One cache for each kind. Ask for all of them before the watchers run."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self.by_kind: dict[Kind[Any], Cache[Any]] = {}

    def __getitem__(self, kind: Kind[T]) -> Cache[T]:
        if kind not in self.by_kind:
            self.by_kind[kind] = Cache(self._kube, kind)
        return self.by_kind[kind]


class TrackingLookup:
    """A Lookup that remembers what each pod read, and calls `stale` with the pod on a change."""

    def __init__(
        self, caches: Caches, kinds: list[Kind[Any]], stale: Callable[[Key], None]
    ) -> None:
        self._caches = {kind: caches[kind] for kind in kinds}
        self._stale = stale
        self._pod: Key = ("", "")
        self._readers: dict[_Dependency, dict[Key, None]] = {}
        self._read: dict[Key, set[_Dependency]] = {}
        for kind, cache in self._caches.items():
            cache.listeners.append(partial(self._changed, kind))

    def begin(self, pod: Key) -> None:
        """What is read from now on is read for this pod."""
        self.forget(pod)
        self._pod = pod

    def forget(self, pod: Key) -> None:
        for dependency in self._read.pop(pod, ()):
            readers = self._readers[dependency]
            del readers[pod]
            if not readers:
                del self._readers[dependency]

    def clear(self) -> None:
        self._readers.clear()
        self._read.clear()

    def get(self, kind: Kind[T], namespace: str, name: str) -> T | None:
        key = (namespace, name)
        self._note((kind, key))
        cache: Cache[T] = self._caches[kind]
        if key in cache.unreadable and key not in cache.objects:
            plural = kind.path.rpartition("/")[2]
            raise PodProblem(f"{plural}/{name} cannot be read: {cache.unreadable[key]}")
        return cache.objects.get(key)

    def all(self, kind: Kind[T]) -> list[T]:
        self._note((kind, None))
        return list(self._caches[kind].objects.values())

    def _note(self, dependency: _Dependency) -> None:
        self._readers.setdefault(dependency, {})[self._pod] = None
        self._read.setdefault(self._pod, set()).add(dependency)

    def _changed(self, kind: Kind[Any], old: Object | None, new: Object | None) -> None:
        if changed := new or old:
            for key in (changed.metadata.key, None):
                for pod in self._readers.get((kind, key), ()):
                    self._stale(pod)
