"""One round of the leader, on a draft: answer requests, record observations, decide.

Nothing here awaits, so nobody sees the state before the draft is rolled back.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from controlplane.model import events as e
from controlplane.planner.planner import Planner
from controlplane.state.draft import Draft
from controlplane.state.state import State
from controlplane.store.model import Reply, Request, Verdict
from workers.clock import Clock
from workers.effectors.pacing import RequestLimiter
from workers.leader.handlers import Handler, check_storable
from workers.leader.next_planner import NextPlanner
from workers.watchers.cluster import Watchers

log = logging.getLogger(__name__)

ANSWERING_SECONDS = 0.25  # a round of the largest jobs would otherwise outlast the lease
FEEDING_SECONDS = 0.08
# Each of these ends its part of a batch, which the last input may overshoot by its own size.
ANSWERING_BYTES = FEEDING_BYTES = 4 * 1024**2
BYTES_PER_CHECK = 32  # so decisions end at about 3 MiB
PAUSE_AFTER_FAULT_MS = 1_000

_LARGE_EVENT_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Round:
    events: Sequence[e.Event]
    bodies: Sequence[bytes]
    replies: Sequence[tuple[Request, Reply]]
    more: bool  # work was left for the next round
    redo: Callable[[], None]  # changes the state as folding the events would


class _StorableDraft(Draft):
    """An event that would not come back from the log raises here, where it undoes one input,
    and not after the commit, where it would stop every replica for good."""

    def __init__(self, state: State, clock: Clock) -> None:
        super().__init__(state, clock.now_ms())
        self._clock = clock
        self.allow(ANSWERING_SECONDS, ANSWERING_BYTES)
        self.bodies: list[bytes] = []

    def allow(self, seconds: float, size: int) -> None:
        self._deadline, self._bytes_left = self._clock.monotonic() + seconds, size

    def is_full(self) -> bool:
        return self._bytes_left < 0 or self._clock.monotonic() > self._deadline

    def emit(self, event: e.Event) -> None:
        body = e.encode(event)
        self._bytes_left -= len(body)
        if len(body) > _LARGE_EVENT_BYTES:  # a step pays for the usual ones
            self.state.meter.excuse(len(body) // BYTES_PER_CHECK)
        stored = e.decode(body)
        self.bodies[len(self.events) :] = [body]
        # The original saves memory by sharing parts with other records, so it is used
        # unless decoding gives something else.
        super().emit(event if event == stored else stored)


class Rounds:
    def __init__(
        self,
        state: State,
        clock: Clock,
        watchers: Watchers,
        handlers: Mapping[str, Handler],
        limiter: RequestLimiter,
        next_planner: NextPlanner,
    ) -> None:
        self._state = state
        self._clock = clock
        self._watchers = watchers
        self._handlers = handlers
        self._limiter = limiter
        self._next_planner = next_planner
        self._planner: Planner | None = None  # taken once there is a whole cluster to look at
        self._paused_until_ms = 0

    @property
    def next_wake_ms(self) -> int | None:
        return self._planner.next_wake_ms if self._planner else None

    @property
    def has_parked_teams(self) -> bool:
        return self._planner is not None and self._planner.has_parked_teams

    def plan(self, requests: Sequence[Request], accepted: dict[str, Reply], observe: bool) -> Round:
        """`accepted` holds the earlier answers to these requests' keys. Some may get no reply."""
        draft = _StorableDraft(self._state, self._clock)
        replies = []
        try:
            if self._state.format < e.FORMAT_VERSION:
                draft.emit(e.LogUpgraded(draft.now_ms, e.FORMAT_VERSION))
            for request in requests:
                replies.append((request, self._answer(draft, request, accepted)))
                # Two at least: one that a follower passed on, and one of our own.
                if len(replies) > 1 and draft.is_full():
                    break
            draft.allow(FEEDING_SECONDS, FEEDING_BYTES)
            more = observe and self._watchers.feed(draft)
            if self._watchers.reconciling:
                self._next_planner.logged(self._state, draft.unread_changes())
            else:
                more |= self._decide(draft)
        finally:
            events = draft.rollback()
        return Round(events, draft.bodies[: len(events)], replies, more, draft.redo)

    def _answer(self, draft: Draft, request: Request, accepted: dict[str, Reply]) -> Reply:
        if first := accepted.get(request.key):
            return replace(first, verdict=Verdict.REPEATED)
        mark = draft.mark()
        try:
            agreed, body = self._handlers[request.kind](draft, request.body)
            check_storable(body)
            verdict = Verdict.ACCEPTED if agreed else Verdict.REJECTED
        except Exception as error:
            log.exception("a request could not be handled", extra={"kind": request.kind})
            verdict, body = Verdict.FAILED, ascii(error)
        if verdict is not Verdict.ACCEPTED:
            draft.undo_to(mark)
        reply = Reply(verdict, body, draft.state.seq)
        if request.key and verdict is Verdict.ACCEPTED:
            accepted[request.key] = reply
        return reply

    def _decide(self, draft: Draft) -> bool:
        if draft.now_ms < self._paused_until_ms:
            return False
        self._planner = self._planner or self._next_planner.take(self._state)
        if not self._watchers.reachable or self._limiter.backlogged:
            self._planner.extend_holds(draft.now_ms)
        try:
            with draft.attempt():
                return self._planner.decide(draft)
        except Exception:
            log.exception("a round's decisions are dropped")
            # The facts still commit. The planner's caches may describe the dropped decisions.
            self._planner = None
            self._paused_until_ms = draft.now_ms + PAUSE_AFTER_FAULT_MS
            return False
