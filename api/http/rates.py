"""How many requests one caller may make."""

import math
import time
from collections import OrderedDict

from api.http.problems import Problem

DEFAULT_REQUEST_RATE = 5_000
BURST_SECONDS = 2
_MAX_CALLERS = 10_000
_ACCOUNT = "system:serviceaccount:"


def counted_as(caller: str) -> str:
    """Whoever has a namespace can make any number of service accounts in it, so they are one."""
    return caller.rpartition(":")[0] if caller.startswith(_ACCOUNT) else caller


class RateLimiter:
    """A token bucket for each caller, kept as the time at which it will be full again."""

    def __init__(self, per_second: float, what: str) -> None:
        self._per_second = per_second
        self._what = what
        self._full_at: OrderedDict[str, float] = OrderedDict()

    def check(self, caller: str, now: float) -> None:
        full_at = self._full_at.get(counted_as(caller), now)
        wait = full_at + 1 / self._per_second - now - BURST_SECONDS
        if wait > 1e-9:
            detail = f"The limit is {self._per_second:,g} {self._what} a second."
            raise Problem(429, detail, {"Retry-After": str(math.ceil(wait))})

    def count(self, caller: str, now: float) -> None:
        caller = counted_as(caller)
        self._full_at[caller] = max(self._full_at.pop(caller, now), now) + 1 / self._per_second
        if len(self._full_at) > _MAX_CALLERS:
            self._full_at.popitem(last=False)

    def take(self, caller: str) -> None:
        """Check, and then count, one request now."""
        now = time.monotonic()
        self.check(caller, now)
        self.count(caller, now)
