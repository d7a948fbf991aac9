"""Sorted entries under a few keys: the shape of every index of free room."""

from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from sortedcontainers import SortedList

K = TypeVar("K", bound=Hashable)
E = TypeVar("E", bound=tuple[Any, ...])


class Buckets(Generic[K, E]):
    def __init__(self) -> None:
        self.by_key: dict[K, SortedList[E]] = {}
        self._filed: dict[Hashable, tuple[K, E]] = {}
        self._emptied: SortedList[E] | None = None  # kept, since a new one is slow to make

    def file(self, item: Hashable, place: tuple[K, E] | None) -> None:
        """Put an item in its place, or take it out with None."""
        old = self._filed.get(item)
        if old == place:
            return
        if old:
            del self._filed[item]
            self.by_key[old[0]].remove(old[1])
            if not self.by_key[old[0]]:
                self._emptied = self.by_key.pop(old[0])
        if place:
            self._filed[item] = place
            if place[0] not in self.by_key:
                self.by_key[place[0]] = SortedList() if self._emptied is None else self._emptied
                self._emptied = None
            self.by_key[place[0]].add(place[1])
