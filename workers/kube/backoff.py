"""Pauses between attempts at a request."""

import asyncio
import random

from workers.kube.protocol import KubeError

FIRST_PAUSE_SECONDS = 0.1
MAX_RETRY_AFTER_SECONDS = 60.0


class Backoff:
    """Doubling pauses with jitter. The jitter follows from `seed`, so a simulation repeats."""

    def __init__(self, seed: str, longest_seconds: float) -> None:
        self._seed = seed
        self._longest_seconds = longest_seconds
        self._seconds = FIRST_PAUSE_SECONDS

    def reset(self) -> None:
        self._seconds = FIRST_PAUSE_SECONDS

    async def pause(self, error: KubeError | None = None) -> None:
        jitter = random.Random(f"{self._seed}{asyncio.get_running_loop().time()}").uniform(0.5, 1)
        asked = min(error.retry_after_seconds, MAX_RETRY_AFTER_SECONDS) if error else 0.0
        seconds, self._seconds = self._seconds, min(2 * self._seconds, self._longest_seconds)
        await asyncio.sleep(max(asked, seconds * jitter))
