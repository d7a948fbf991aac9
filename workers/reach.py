"""Whether this replica can reach the API server. One that cannot is of no use as a leader."""

import asyncio

from workers.clock import Clock
from workers.election import TermOver
from workers.kube.protocol import Kube, KubeError

PROBE_SECONDS = 1.0
RETRY_SECONDS = 0.25
ANSWER_SECONDS = 5.0
# Longer than a restart of the API server, through which a change of leader would help nobody.
GIVE_WAY_SECONDS = 20.0


class Reach:
    def __init__(self, kube: Kube, clock: Clock) -> None:
        self._kube = kube
        self._clock = clock
        self._lost_at: float | None = None

    @property
    def lost(self) -> bool:
        return self._lost_at is not None

    async def run(self) -> None:
        while True:
            if await self._answers():
                self._lost_at = None
            elif self._lost_at is None:
                self._lost_at = self._clock.monotonic()
            await asyncio.sleep(RETRY_SECONDS if self.lost else PROBE_SECONDS)

    async def require(self) -> None:
        """End the term once the API server has been out of reach for long."""
        while self._lost_at is None or self._clock.monotonic() < self._lost_at + GIVE_WAY_SECONDS:
            await asyncio.sleep(PROBE_SECONDS)
        raise TermOver(f"the API server has been out of reach for {GIVE_WAY_SECONDS:.0f} s")

    async def _answers(self) -> bool:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._kube.request("GET", "/version")
        except TimeoutError:
            return False
        except KubeError as error:
            return error.status == 429 or not error.transient
        return True
