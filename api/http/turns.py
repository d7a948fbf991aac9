"""Callers take turns on the event loop, which the leader's rounds and binds need too."""

import asyncio
from weakref import WeakValueDictionary

from api.http.rates import counted_as

BYTES_PER_TURN = 64 * 1024


class CallerTurns:
    def __init__(self) -> None:
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def line_of(self, caller: str) -> asyncio.Lock:
        return self._lines.setdefault(counted_as(caller), asyncio.Lock())

    async def wait(self, caller: str, body_bytes: int) -> None:
        """One turn of the loop begins at most one request of each caller."""
        async with self.line_of(caller):
            for _ in range(1 + body_bytes // BYTES_PER_TURN):
                await asyncio.sleep(0)
