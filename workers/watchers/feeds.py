"""Queues of watched changes. The leader feeds them to the core; a follower checks the log."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

from controlplane.state.draft import Draft
from controlplane.state.state import State
from controlplane.state.tables import Change, Table
from workers.kube.cache import Cache, T
from workers.watchers.unreconciled import Unreconciled, logs_nothing

log = logging.getLogger(__name__)

K = TypeVar("K")
V = TypeVar("V")


class Feed(Protocol):
    def follow(self, state: State | None) -> None:
        """Starts anew, with every object of the cache or the state unreconciled. None stops it."""
        ...

    def logged(self, state: State, change: Change) -> None:
        """A record of the followed state has changed."""
        ...

    def compare(self, draft: Draft, limit: int) -> bool:
        """Compares up to `limit` objects, and leaves the draft as it was. True if more wait."""
        ...

    def lead(self, state: State) -> None:
        """Queues the objects that are still unreconciled, and from now on each change."""
        ...

    def feed(self, draft: Draft, limit: int) -> bool:
        """Passes up to about `limit` objects to the core. True if more are queued."""
        ...


class ObjectFeed(Generic[T]):
    """Feeds one cluster-wide kind. `observe` gets None for an object that is gone."""

    def __init__(
        self,
        cache: Cache[T],
        wake: Callable[[], None],
        observe: Callable[[Draft, str, T | None], None],
        table: Callable[[State], Table[str, Any]],
    ) -> None:
        self._cache = cache
        self._wake = wake
        self._observe = observe
        self._table = table
        self._unreconciled: Unreconciled[str] | None = None  # only while following
        self._queue: dict[str, None] | None = None  # only while leading
        cache.listeners.append(self._changed)

    def follow(self, state: State | None) -> None:
        self._unreconciled = self._queue = None
        if state:
            self._unreconciled = Unreconciled(
                (*self._table(state), *(name for _, name in self._cache.objects))
            )

    def logged(self, state: State, change: Change) -> None:
        table, name, _ = change
        if table is self._table(state):
            self.touch(name)

    def compare(self, draft: Draft, limit: int) -> bool:
        assert self._unreconciled
        return self._unreconciled.compare(
            lambda name: logs_nothing(draft, lambda: self._observe_one(draft, name)), limit
        )

    def lead(self, state: State) -> None:
        assert self._unreconciled
        self._queue, self._unreconciled = dict.fromkeys(self._unreconciled.remaining()), None

    def feed(self, draft: Draft, limit: int) -> bool:
        for name, _ in take(self._queue or {}, limit):
            with guarded(draft, name):
                self._observe_one(draft, name)
        return bool(self._queue)

    def touch(self, name: str) -> None:
        if self._unreconciled:
            self._unreconciled.add(name)
        elif self._queue is not None:
            self._queue[name] = None
            self._wake()

    def _observe_one(self, draft: Draft, name: str) -> None:
        self._observe(draft, name, self._cache.objects.get(("", name)))

    def _changed(self, old: T | None, new: T | None) -> None:
        if changed := new or old:
            self.touch(changed.metadata.name)


def take(queue: dict[K, V], limit: int) -> list[tuple[K, V]]:
    """Removes and returns the oldest entries."""
    taken = list(islice(queue.items(), limit))
    if len(taken) == len(queue):
        queue.clear()  # unlike `del`, this leaves no empty places to step over
    else:
        for key, _ in taken:
            del queue[key]
    return taken


@contextmanager
def guarded(draft: Draft, subject: str) -> Iterator[None]:
    """An error while ingesting one object undoes that object's events, and stops nothing else."""
    mark = draft.mark()
    try:
        yield
    except Exception:
        draft.undo_to(mark)
        log.exception("%s could not be taken in", subject)
