"""Time, as the loops are handed it. They sleep on their event loop's own time."""

import asyncio
import time
from typing import Protocol

# Unlike Linux's monotonic clock, this one runs on while the machine is suspended, as leases do.
_LEASE_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock(Protocol):
    def now_ms(self) -> int:
        """The time of day, for events."""

    def monotonic(self) -> float:
        """Seconds that never step back, for leases and deadlines."""


class SystemClock:
    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic(self) -> float:
        return time.clock_gettime(_LEASE_CLOCK)


class Alarm:
    """Wakes one sleeper early. A ring while it is awake cuts its next sleep short."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def sleep(self, seconds: float) -> None:
        if self._rung.is_set():
            await asyncio.sleep(0)
        else:
            timer = asyncio.get_running_loop().call_later(seconds, self._rung.set)
            try:
                await self._rung.wait()
            finally:
                timer.cancel()
        self._rung.clear()
