"""The decisions of one round: look after the gangs that changed, serve the queues, lend the rest.

A planner remembers only what spares it work. A new one looks at everything, and decides the same.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice

from controlplane.draft import Draft
from controlplane.events import CellsReserved, GangOverdue, GangWaited, PodStuck
from controlplane.intake import release_if_empty
from controlplane.jobs import life
from controlplane.placement.demand import Demand
from controlplane.policy import upkeep
from controlplane.policy.admission import Demands
from controlplane.policy.agenda import Agenda, Need
from controlplane.policy.diagnosis import Diagnosis
from controlplane.policy.elastic import rescale
from controlplane.policy.lanes import Lane, Lanes
from controlplane.policy.queue import Turn, turn
from controlplane.policy.reservation import Ahead
from controlplane.policy.seating import dismiss, seat_pods
from controlplane.policy.start import (
    Refusal,
    ends_in_time,
    may_burst,
    start_in_own_cells,
    start_on_loan,
)
from controlplane.policy.victims import preemptible
from controlplane.reasons import Reason, Wait
from controlplane.records import Gang
from controlplane.rosters import queue_key
from controlplane.state import State
from controlplane.usage import virtual_runtime

_ROUND_WORK = 1024  # a gang looked at counts 1, and an attempt or an event 2
_LANE_DEPTH = 100  # gangs tried behind a lane's first, where they could fare better
_RETRY_AFTER_FAULT_MS = 30_000
_UNGUARDED = nullcontext()


class Planner:
    def __init__(
        self,
        report_fault: Callable[[str, Exception], None] | None = None,
        only: Iterable[str] | None = None,
        explains: bool = True,
    ) -> None:
        """With `report_fault`, a bug that one gang or team sets off does not stop the others.

        `only` names the gangs to begin with, for a forecast. Without `explains`, a gang that was
        tried is not told why it waits, which changes no other decision.
        """
        self._report_fault = report_fault
        self._explains = explains
        self._agenda, self._demands = Agenda(), Demands()
        self._own, self._loans = Lanes(), Lanes()
        self._unexplained: dict[str, dict[str, Lane]] = {}  # by team: new behind a lane's first
        self._hopeless: dict[str, int] = {}
        self._doubtful: set[str] = set()
        self._holds_from_ms = 0
        self._begun = self._is_forecast = only is not None
        self._agenda.gangs.update(dict.fromkeys(only or ()))
        self._backlog: list[str] = []
        self._work = 0

    @property
    def next_wake_ms(self) -> int | None:
        return self._agenda.next_timer_ms

    def extend_holds(self, now_ms: int) -> None:
        """Count every hold from now: effects could not get through, so nobody is late yet."""
        self._holds_from_ms = max(self._holds_from_ms, now_ms)

    def decide(self, draft: Draft) -> bool:
        """Emit decisions. True means that the round's work ran out, and there is more to do."""
        agenda, state = self._agenda, draft.state
        if not self._begun:
            self._begun = agenda.config_changed = True
            self.extend_holds(draft.now_ms)
            agenda.pods = {uid: None for uid, pod in state.pods.items() if pod.eviction}
        if not self._is_forecast:
            life.expire(draft)
        agenda.ring(draft.now_ms)
        self._work = -2 * len(draft.events)
        while True:
            self._catch_up(draft)
            if self._work + 2 * len(draft.events) >= _ROUND_WORK:
                return True
            self._work += 1
            if agenda.pods:
                self._watch_pod(draft, agenda.pods.popitem()[0])
            elif agenda.gangs or self._backlog:
                gang_id = agenda.gangs.popitem(False)[0] if agenda.gangs else self._backlog.pop()
                with self._guard(draft, "gang", gang_id):
                    self._tend(draft, gang_id)
            elif agenda.teams:
                team = agenda.teams.popitem(False)[0]
                with self._guard(draft, "team", team):
                    self._serve(draft, team)
            elif agenda.loans_due and self._loans.by_team:
                agenda.loans_due = False
                self._lend(draft)
            else:
                if not self._is_forecast:
                    agenda.set_timer(("jobs", ""), life.next_deadline_ms(state))
                return False

    def _catch_up(self, draft: Draft) -> None:
        agenda, state = self._agenda, draft.state
        agenda.note(draft)
        if agenda.config_changed:
            agenda.config_changed = False
            self._backlog = sorted(state.gangs, key=lambda each: -state.gangs[each].order)
            for team in sorted(state.rosters):
                agenda.wake_team(team)
        if agenda.hardware_changed:
            agenda.hardware_changed = False
            self._hopeless.clear()
            self._doubtful = {
                each for roster in state.rosters.values() for each in roster.reserving
            }

    def _guard(self, draft: Draft, kind: str, name: str) -> AbstractContextManager[None]:
        return self._contain(draft, kind, name) if self._report_fault else _UNGUARDED

    @contextmanager
    def _contain(self, draft: Draft, kind: str, name: str) -> Iterator[None]:
        mark = draft.mark()
        try:
            yield
        except Exception as error:
            assert self._report_fault
            draft.undo_to(mark)
            self._report_fault(name, error)
            self._agenda.set_timer((kind, name), draft.now_ms + _RETRY_AFTER_FAULT_MS)
            if kind == "gang":
                self._leave_lanes(name)

    def _watch_pod(self, draft: Draft, uid: str) -> None:
        pod = draft.state.pods.get(uid)
        at_ms = upkeep.stuck_at_ms(draft.state, pod, self._holds_from_ms) if pod else None
        if pod and at_ms is not None and at_ms <= draft.now_ms:
            draft.emit(PodStuck(draft.now_ms, uid, pod.gang))
        else:
            self._agenda.set_timer(("pod", uid), at_ms)

    def _tend(self, draft: Draft, gang_id: str) -> None:
        state = draft.state
        deadlines = []
        if gang_id in state.gangs:
            deadlines.append(release_if_empty(draft, gang_id))
        if gang_id in state.gangs and state.gangs[gang_id].run:
            deadlines.append(self._tend_placed(draft, gang_id))
        gang = state.gangs.get(gang_id)
        if gang and (gang.run is None or gang.queued):
            deadlines.append(self._enqueue(draft, gang))
        else:
            self._leave_lanes(gang_id)
        self._agenda.set_timer(("gang", gang_id), min(filter(None, deadlines), default=None))

    def _tend_placed(self, draft: Draft, gang_id: str) -> int | None:
        state, agenda = draft.state, self._agenda
        team = state.gangs[gang_id].spec.team
        upkeep.drop_misfits(draft, state.gangs[gang_id])
        if state.gangs[gang_id].run is None:
            return None
        unseated = seat_pods(draft, state.gangs[gang_id])
        upkeep.trim(draft, state.gangs[gang_id])
        blocked = upkeep.watch_blockers(draft, state.gangs[gang_id])
        deadline = upkeep.expire_holds(draft, state.gangs[gang_id], self._holds_from_ms)
        if state.gangs[gang_id].run is None:
            return None
        for slot in state.members[gang_id].slots.values() if blocked else ():
            for uid in filter(state.pods.__contains__, slot.blockers):
                agenda.blocked.setdefault(uid, {})[gang_id] = None
        _say(draft, gang_id, blocked or unseated)
        if unseated and unseated.reason is not Reason.NO_SLOT:
            agenda.short_handed.setdefault(team, {})[gang_id] = None
            agenda.watch(team, Need.ROOM)
            unprotected_ms = preemptible(state, state.gangs[gang_id], draft.now_ms)[1]
            agenda.set_timer(("team", team), unprotected_ms, sooner_only=True)
        if gang_id in state.rosters[team].elastic:
            agenda.teams[team] = None
        return deadline

    def _enqueue(self, draft: Draft, gang: Gang) -> int | None:
        state, agenda, now, team = draft.state, self._agenda, draft.now_ms, gang.spec.team
        if gang.spec.managed and not gang.run:
            dismiss(draft, sorted(state.members[gang.id].pending.values(), key=lambda p: p.order))
        demand = self._demands.of(state, gang, now)
        if isinstance(demand, Wait):
            self._leave_lanes(gang.id)
            if gang.reservation:
                draft.emit(CellsReserved(now, gang.id))
            if not gang.run:
                _say(draft, gang.id, demand, reword=True)
            return gang.not_before_ms if gang.not_before_ms > now else None
        if not gang.queued:  # its pods are all there and ungated, so it joins the queue only now
            draft.emit(GangWaited(now, gang.id))
            return None
        lanes = {
            self._own: not gang.spec.opportunistic,
            self._loans: not gang.run and (gang.spec.opportunistic or may_burst(state, gang)),
        }
        for each, belongs in lanes.items():
            if not belongs:
                self._leave(each, gang.id)
            elif (lane := each.enter(state, demand)).head is demand:
                self._greet_head(state, gang, lane, each)
            elif not gang.run and (each is self._own or gang.spec.opportunistic):
                # A pod must show a reason. A job far back is explained when someone asks.
                is_far_back = gang.spec.managed and len(lane.keys) > _LANE_DEPTH
                if self._explains and not is_far_back:
                    self._unexplained.setdefault(team, {})[gang.id] = lane
                if lane.refusal and _could_pass(gang, lane.refusal, now):
                    lane.refused_when = None
        agenda.teams[team] = None
        agenda.loans_due = True
        if gang.overdue or gang.spec.opportunistic or gang.run:
            return None
        overdue_ms = gang.waiting_since_ms + state.policy(team).max_wait_seconds * 1000
        if overdue_ms > now:
            return overdue_ms
        draft.emit(GangOverdue(now, gang.id))
        return None

    def _greet_head(self, state: State, gang: Gang, lane: Lane, lanes: Lanes) -> None:
        """A gang that overtakes a reservation's holder changes what all those behind may do."""
        if lanes is self._own and lane.refused_when is None:
            holders = (state.gangs[each] for each in state.rosters[lane.team].reserving)
            if any(queue_key(gang) < queue_key(holder) for holder in holders):
                self._agenda.wake_team(lane.team)

    def _leave_lanes(self, gang_id: str) -> None:
        self._hopeless.pop(gang_id, None)
        self._doubtful.discard(gang_id)
        self._leave(self._own, gang_id)
        self._leave(self._loans, gang_id)

    def _leave(self, lanes: Lanes, gang_id: str) -> None:
        if team := lanes.leave(gang_id):
            self._agenda.teams[team] = None
            self._agenda.loans_due = True

    def _serve(self, draft: Draft, team: str) -> None:
        """Start the first gang that can start. If none can, share out what is left."""
        state, agenda = draft.state, self._agenda
        if team not in state.rosters:
            self._unexplained.pop(team, None)
            return
        ahead, reserves = Ahead(self._hopeless, self._doubtful), state.policy(team).reservation
        lanes = self._own.by_team.get(team, {}).values()
        for lane in sorted(lanes, key=lambda lane: _turn(draft, lane)):
            if self._try_lane(draft, lane, lambda demand: start_in_own_cells(draft, demand, ahead)):
                agenda.teams[team] = None
                return
            if reserves and lane.head and lane.refusal and not lane.refusal.limit:
                ahead.add(lane.head)
        self._explain_followers(draft, team)
        if state.rosters[team].elastic:
            agenda.set_timer(("team", team), rescale(draft, team), sooner_only=True)
            agenda.watch(team, Need.ROOM)

    def _lend(self, draft: Draft) -> None:
        """Idle GPUs go to the team that has borrowed the least for its weight."""
        state = draft.state

        def order(lane: Lane) -> tuple[float, Turn]:
            share = state.rosters[lane.team].borrowed_gpus / state.policy(lane.team).weight
            return (share, _turn(draft, lane))

        lanes = [lane for each in self._loans.by_team.values() for lane in each.values()]
        for lane in sorted((lane for lane in lanes if not self._still_refused(lane)), key=order):
            if self._try_lane(draft, lane, lambda demand: start_on_loan(draft, demand)):
                self._agenda.loans_due = True
                return
            self._explain_followers(draft, lane.team)

    def _still_refused(self, lane: Lane) -> bool:
        return lane.refusal is not None and lane.refused_when == self._moment(lane, lane.refusal)

    def _moment(self, lane: Lane, refusal: Refusal) -> object:
        need = _need(refusal)
        if not refusal.borrow:
            self._agenda.watch(lane.team, need)
        return (lane.keys[0], self._agenda.stamp(lane.team, need))

    def _try_lane(
        self, draft: Draft, lane: Lane, start: Callable[[Demand], Refusal | None]
    ) -> bool:
        """True if the pass must begin again: a gang has started, or the lane has changed."""
        if self._still_refused(lane):
            return False
        state, now = draft.state, draft.now_ms
        first: Refusal | None = None
        for *_, gang_id in list(islice(lane.keys, _LANE_DEPTH)):
            gang = state.gangs[gang_id]
            if first and not _could_pass(gang, first, now):
                if first.reserved_until_ms > now:
                    continue
                break
            self._work += 2
            with self._guard(draft, "gang", gang_id):
                demand = lane.head if first is None else None
                if demand is None or demand.gang.id != gang_id:
                    found = self._demands.of(state, gang, now)
                    if isinstance(found, Wait):
                        self._agenda.gangs[gang_id] = None
                        return True
                    demand = found
                refusal = start(demand)
                if refusal is None:
                    return True
                self._explain(draft, demand, refusal)
                if first is None:
                    first, lane.head = refusal, demand
                continue
            return True
        assert first
        lane.refusal, lane.refused_when = first, self._moment(lane, first)
        self._agenda.set_timer(("team", lane.team), first.retry_ms, sooner_only=True)
        return False

    def _explain(self, draft: Draft, demand: Demand, refusal: Refusal) -> None:
        gang = draft.state.gangs[demand.gang.id]
        if not self._explains or gang.run or refusal.borrow != gang.spec.opportunistic:
            return
        diagnosis = Diagnosis(draft.state, demand, refusal)
        if gang.wait is None or gang.wait.reason is not diagnosis.reason:
            draft.emit(GangWaited(draft.now_ms, gang.id, diagnosis.wait(draft.now_ms)))

    def _explain_followers(self, draft: Draft, team: str) -> None:
        """A gang that joins a lane waits for the same reason as its first."""
        state, waiting = draft.state, self._unexplained.get(team, {})
        for gang_id, lane in list(waiting.items()):
            if lane.keys and not (lane.refusal and self._still_refused(lane)):
                continue
            del waiting[gang_id]
            gang = state.gangs.get(gang_id)
            if gang and lane.refusal and queue_key(gang) in lane.keys:
                demand = self._demands.of(state, gang, draft.now_ms)
                if isinstance(demand, Demand):
                    self._explain(draft, demand, lane.refusal)


def _turn(draft: Draft, lane: Lane) -> Turn:
    return turn(lane.keys[0], virtual_runtime(draft.state, lane.team, lane.user, draft.now_ms))


def _minds_other_pods(refusal: Refusal) -> bool:
    return any(misfit.between_pods for misfit in refusal.room.misfits.values())


def _need(refusal: Refusal) -> Need:
    if refusal.reserved_hardware or _minds_other_pods(refusal):
        return Need.ANYTHING
    outside = refusal.borrow or (refusal.room.searched and not refusal.reserved_for)
    return Need.ROOM if outside or refusal.room.misfits else Need.NOTHING_ELSE


def _could_pass(gang: Gang, refusal: Refusal, now_ms: int) -> bool:
    """Whether a gang might start where one that asks for the same could not."""
    return ends_in_time(gang, refusal, now_ms) or _minds_other_pods(refusal)


def _say(draft: Draft, gang_id: str, wait: Wait | None, reword: bool = False) -> None:
    """Log a gang's reason when its code changes, or with `reword` when its message does."""
    old = draft.state.gangs[gang_id].wait
    if (old != wait) if reword else ((old and old.reason) != (wait and wait.reason)):
        draft.emit(GangWaited(draft.now_ms, gang_id, wait))
