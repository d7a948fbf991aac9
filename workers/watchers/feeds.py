"""Changes that wait to be told to the core. Only a leader collects them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Generic, Protocol, TypeVar

from controlplane.draft import Draft
from controlplane.state import State
from workers.kube.cache import Cache, Key, T

log = logging.getLogger(__name__)

K = TypeVar("K")
V = TypeVar("V")


class Feed(Protocol):
    def lead(self, state: State) -> None:
        """Queues all that the cache or the state holds, and from now on each change."""
        ...

    def follow(self) -> None:
        """Forgets the queue, and collects nothing."""
        ...

    def feed(self, draft: Draft, limit: int) -> bool:
        """Tells the core of about `limit` objects at most. True if more are queued."""
        ...


class ObjectFeed(Generic[T]):
    """Feeds one kind. `observe` gets None for an object that is gone."""

    def __init__(
        self,
        cache: Cache[T],
        wake: Callable[[], None],
        observe: Callable[[Draft, Key, T | None], None],
        known: Callable[[State], Iterable[Key]],
    ) -> None:
        self._cache = cache
        self._wake = wake
        self._observe = observe
        self._known = known
        self._queue: dict[Key, None] | None = None
        cache.listeners.append(self._changed)

    def lead(self, state: State) -> None:
        self._queue = dict.fromkeys((*self._known(state), *self._cache.objects))

    def follow(self) -> None:
        self._queue = None

    def feed(self, draft: Draft, limit: int) -> bool:
        for key, _ in take(self._queue or {}, limit):
            with guarded(draft, "/".join(key)):
                self._observe(draft, key, self._cache.objects.get(key))
        return bool(self._queue)

    def touch(self, key: Key) -> None:
        if self._queue is not None:
            self._queue[key] = None
            self._wake()

    def _changed(self, old: T | None, new: T | None) -> None:
        if changed := new or old:
            self.touch(changed.metadata.key)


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
    """A fault in taking in one object undoes that object's events, and stops nothing else."""
    try:
        with draft.attempt():
            yield
    except Exception:
        log.exception("%s could not be taken in", subject)
