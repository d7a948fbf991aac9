"""Starts waiting gangs in their own team's cells. Teams take turns, one start at a time."""

from collections import OrderedDict

from controlplane.placement.demand import Demand
from controlplane.planner.base import Pass
from controlplane.planner.dispatch import Dispatcher, turn_of
from controlplane.planner.faults import FaultGuard
from controlplane.planner.passes.elastic import ElasticPass
from controlplane.planner.passes.gangs import GangPass
from controlplane.planner.passes.steady_gangs import is_steady
from controlplane.planner.read_ahead import ReadAhead
from controlplane.planner.retries import Retries
from controlplane.planner.sweep import Sweep
from controlplane.planner.turns import Turns
from controlplane.planner.wait_queue import WaitQueue
from controlplane.policy.admission.shares import payer_of
from controlplane.policy.queueing.reservation import BlockedGangs
from controlplane.policy.queueing.start import StartFailure, start_in_own_cells
from controlplane.state.draft import Draft
from controlplane.state.state import State

_MANY_SUBQUEUES = 32


class QueuePass(Pass):
    def __init__(
        self,
        queue: WaitQueue,
        retries: Retries,
        guard: FaultGuard,
        dispatcher: Dispatcher,
        gangs: GangPass,
        elastic: ElasticPass,
        turns: Turns,
        read_ahead: ReadAhead,
    ) -> None:
        super().__init__()
        self.dirty: OrderedDict[str, None] = OrderedDict()  # teams, first in and first out
        self._queue, self._retries, self._guard = queue, retries, guard
        self._dispatcher, self._gangs, self._elastic = dispatcher, gangs, elastic
        self._turns, self._read_ahead = turns, read_ahead
        self._sweeps: dict[str, Sweep] = {}  # by team, those that a round's end broke off
        self._gave_way: set[str] = set()  # teams, since their last turn
        self._unread: dict[str, list[str]] = {}  # by team: gangs not seen since the last resync
        queue.on_team.append(self.dirty.setdefault)
        retries.on_team.append(self.dirty.setdefault)

    def resync(self, state: State) -> None:
        self._unread, read = {}, self._read_ahead.finish()
        others = (gang for gang_id, gang in state.gangs.items() if gang_id not in read)
        active = (gang for gang in others if not is_steady(state, gang))
        for gang in sorted(active, key=lambda gang: -gang.order):
            self._unread.setdefault(payer_of(state, gang), []).append(gang.id)
        for team in sorted(
            state.team_index.keys() & state.config.teams.keys() | self._unread.keys()
        ):
            self._retries.wake(team)

    def step(self, draft: Draft) -> None:
        team, _ = self.dirty.popitem(last=False)
        if self._gives_way(team) or not self._turns.serve(team, draft.budget):
            return
        if unread := self._unread.get(team):
            # A queue must be complete before it is served. Other teams get their turns meanwhile.
            self.dirty[team] = None
            self._gangs.reconcile(draft, unread.pop())
        elif team in draft.state.team_index:
            with self._guard(draft, team, self._retries.timers.set):
                if team in self._queue.own.by_team and self._start_one(draft, team):
                    self.dirty[team] = None
                elif draft.state.team_index[team].elastic:
                    self._elastic.mark(team)

    def _gives_way(self, team: str) -> bool:
        """A turn that may take the rest of the round goes behind the others, once."""
        is_long = len(self._queue.own.by_team.get(team, ())) > _MANY_SUBQUEUES
        if is_long and self.dirty and team not in self._gave_way:
            self._gave_way.add(team)
            self.dirty[team] = None
            return True
        self._gave_way.discard(team)
        return False

    def _start_one(self, draft: Draft, team: str) -> bool:
        """Start the first gang that can start. True if the team needs another turn."""
        dispatcher, reserves = self._dispatcher, draft.state.policy(team).reservation
        ahead = BlockedGangs(self._queue.search_cache)
        subqueues = list(self._queue.own.by_team[team].values())

        def start(demand: Demand) -> StartFailure | None:
            return start_in_own_cells(draft, demand, ahead)

        sweep = self._sweeps.pop(team, None)
        if len(subqueues) == 1:
            (only,) = subqueues
            tried = not dispatcher.is_still_refused(only) and dispatcher.attempt(draft, only, start)
            return tried or dispatcher.explain_followers(draft, subqueues)
        subqueues.sort(key=lambda each: turn_of(draft, each))
        sweep = sweep or Sweep()
        sweep.begin_turn(draft, len(subqueues))
        for each in subqueues:
            if not dispatcher.is_still_refused(each) and sweep.should_try(draft, each):
                if sweep.must_pause(draft) or dispatcher.attempt(draft, each, start):
                    if sweep.was_paused:
                        self._sweeps[team] = sweep
                    return True
                sweep.note_refused(each)
            if reserves and each.head and each.refusal and not each.refusal.limit:
                ahead.add(each.head)
        return dispatcher.explain_followers(draft, subqueues) or sweep.has_skipped
