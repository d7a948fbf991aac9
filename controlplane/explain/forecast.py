"""Dry runs and start times: the real policy, run forward on a draft that is thrown away."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from controlplane.explain.lookahead import Lookahead, Stop
from controlplane.explain.waits import BUSY, start_or_explain
from controlplane.model import events as e
from controlplane.model.gangs import GangSpec
from controlplane.model.reasons import Reason, Wait
from controlplane.model.records import Gang, Slot
from controlplane.model.windows import WindowEnded
from controlplane.policy.admission.limits import is_limited
from controlplane.policy.queueing import queue
from controlplane.policy.queueing.trial import NotStarted, scratch, try_now
from controlplane.policy.running.elastic import Rescaling, rescale
from controlplane.state.draft import Draft
from controlplane.state.state import State
from controlplane.wording.phrases import count_of

FORECAST_GANGS = 200  # from the head of the queue
_MOST_GANGS_PLAYED = 300  # of all teams together
_DRY_RUN = "(dry run)"


@dataclass(frozen=True, slots=True)
class Estimate:
    start_ms: int | None
    why_unknown: str = ""


TOO_FAR_BACK = Estimate(None, f"only the first {FORECAST_GANGS} of a queue are estimated")
_TOO_SLOW = Estimate(None, "simulating this queue takes too long")
_ON_IDLE_GPUS = Estimate(None, "it starts on idle GPUs, which depend on what other teams do")
_BORROWING = Estimate(None, "it is running on borrowed GPUs")
_WHY_STOPPED = {
    Stop.OUT_OF_TIME: _TOO_SLOW,
    Stop.TOO_MANY_ENDS: Estimate(None, "too many jobs end before it can start"),
}


@dataclass(frozen=True, slots=True)
class Displaced:
    gang: Gang
    pods: int  # that it would lose; 0 if it would only be demoted
    moved: bool = False  # it would start again elsewhere


@dataclass(frozen=True, slots=True)
class DryRun:
    slots: tuple[Slot, ...]  # none if it would wait
    victims: tuple[Displaced, ...]
    wait: Wait | None
    estimate: Estimate
    started: int = 0  # of its copies


def dry_run(
    state: State,
    spec: GangSpec,
    now_ms: int,
    has_time: Callable[[], bool] = lambda: True,
    copies: int = 1,
) -> DryRun:
    """With `copies`, as for an array, more such gangs follow until one must wait."""
    with scratch(state, now_ms) as draft:
        draft.emit(e.GangArrived(draft.now_ms, _DRY_RUN, replace(spec, managed=True)))
        if wait := start_or_explain(draft, state.gangs[_DRY_RUN]):
            if wait.reason is Reason.SEARCH_LIMIT or not has_time():
                return DryRun((), (), wait, _TOO_SLOW)
            estimate = estimates(state, spec.team, now_ms, has_time).get(_DRY_RUN, TOO_FAR_BACK)
            return DryRun((), (), wait, estimate)
        started = [_DRY_RUN]
        while len(started) < copies and has_time():
            copy = f"{_DRY_RUN} {len(started)}"
            draft.emit(e.GangArrived(draft.now_ms, copy, replace(spec, managed=True)))
            if try_now(draft, state.gangs[copy]):
                break
            started.append(copy)
        if _DRY_RUN in state.team_index[spec.team].elastic:
            progress = Rescaling(has_more=True)
            while progress.has_more and has_time():
                draft.budget.refill()
                rescale(draft, spec.team, progress)
        slots = tuple(s for each in started for _, s in sorted(state.members[each].slots.items()))
        events = list(draft.events)
    victims = displaced(state, events, {spec.name})
    return DryRun(slots, victims, None, Estimate(now_ms), len(started))


def displaced(state: State, events: list[e.Event], by: Container[str]) -> tuple[Displaced, ...]:
    pods: dict[str, int] = {}
    for event in events:
        if isinstance(event, e.GangReleased | e.SlotReleased | e.GangDemoted):
            if event.by not in by or event.gang not in state.gangs:
                continue
            lost = pods.get(event.gang, 0) + isinstance(event, e.SlotReleased)
            whole = isinstance(event, e.GangReleased)
            pods[event.gang] = len(state.members[event.gang].slots) if whole else lost
    moved = {event.gang for event in events if isinstance(event, e.GangMoved)}
    return tuple(Displaced(state.gangs[each], lost, each in moved) for each, lost in pods.items())


def estimates(
    state: State, team: str, now_ms: int, has_time: Callable[[], bool] = lambda: True
) -> dict[str, Estimate]:
    """When the first gangs of a queue get their team's cells, if nothing new arrives.

    A job that declares no runtime is taken never to end, so an estimate errs on the late side.
    The forecast stops once `has_time` says no.
    """
    waiting = [gang.id for gang in islice(queue.in_order(state, team, now_ms), FORECAST_GANGS)]
    if not waiting:
        return {}
    gangs = state.gangs
    own = [each for each in waiting if not gangs[each].spec.opportunistic]
    loans = state.loan_index.by_team.get(team, {})
    # Its demoted gangs may get cells again, and what a user borrows counts towards their limit.
    with_borrowers = bool(loans) or any(is_limited(state, gangs[each].spec) for each in own)
    placed = [gang for gang in _placed(state, team, with_borrowers) if not gang.queued]
    placed += [gangs[each] for each in waiting if gangs[each].run]
    others = _other_teams_gangs(state, team)
    placed += [gang for gang in others if gang.run]
    rivals = [gang.id for gang in others if gang.queued]
    borrowing = {each for each in waiting if gangs[each].run}
    with scratch(state, now_ms) as draft:
        for window in list(state.windows.values()) if loans else ():
            if window.loan and not (window.is_open or window.id in loans):
                draft.emit(WindowEnded(draft.now_ms, window.id))  # it would only cost time
        ahead = Lookahead(draft, own, placed, [*state.window_index.nodes, *loans], rivals=rivals)
        unknown = _WHY_STOPPED.get(ahead.run_until_started(has_time))
        found = {each: Estimate(at_ms) for each, at_ms in ahead.started_ms.items()}
        if unknown:
            found |= dict.fromkeys(ahead.waiting, unknown)
        elif ahead.waiting:
            found |= _without_start_time(draft, ahead, team, with_borrowers, has_time)
    return {
        each: found.get(each, _BORROWING if each in borrowing else _ON_IDLE_GPUS)
        for each in waiting
    }


def _other_teams_gangs(state: State, team: str) -> list[Gang]:
    """They matter where hardware is short or changes hands. Too many are taken never to end."""
    is_short = any(each.missing_gpus for each in state.cells.team_allotments.get(team, ()))
    matter = is_short or state.window_index.nodes or team in state.loan_index.by_team
    if not matter or len(state.gangs) > _MOST_GANGS_PLAYED:
        return []
    gangs = sorted(state.gangs.values(), key=lambda gang: gang.order)
    return [gang for gang in gangs if gang.spec.team != team and not gang.spec.opportunistic]


@contextmanager
def future(
    state: State, now_ms: int, at_ms: int, has_time: Callable[[], bool] = lambda: True
) -> Iterator[bool]:
    """Inside, the state is the forecast for that time. It gives False if it fell short of it."""
    queues = (queue.in_order(state, team, now_ms) for team in sorted(state.team_index))
    waiting = [gang.id for each in queues for gang in islice(each, FORECAST_GANGS)]
    placed = [gang for gang in state.gangs.values() if gang.run]
    with scratch(state, now_ms) as draft:
        ahead = Lookahead(draft, waiting, placed, list(state.windows), ends_jobs=True)
        yield ahead.run_until(at_ms, has_time)


def _without_start_time(
    draft: Draft, ahead: Lookahead, team: str, with_borrowers: bool, has_time: Callable[[], bool]
) -> dict[str, Estimate]:
    """For those that still wait once every declared end has come."""
    state, found, in_doubt = draft.state, {}, []
    endless = [gang.id for gang in _placed(state, team, with_borrowers)]
    jobs = count_of(len(endless), "job")
    behind = Estimate(None, f"it waits for jobs that declare no runtime ({jobs}, running or ahead)")
    hopeless = Estimate(None, f"it would still wait if every other job of {team} ended")
    for each in ahead.waiting:
        gang = state.gangs.get(each)
        if gang is None or gang.run:
            continue  # it gets no further than borrowing
        if endless and gang.wait and gang.wait.reason in BUSY:
            found[each] = behind
        else:
            in_doubt.append(each)
    if not (in_doubt and endless):
        return found | dict.fromkeys(in_doubt, hopeless)
    ahead.end(endless, has_time)
    for each in in_doubt:
        found[each] = _TOO_SLOW
        if has_time():
            with draft.trial():
                outcome = try_now(draft, state.gangs[each])
            has_room = isinstance(outcome, NotStarted) and outcome.refusal.reserved_for
            found[each] = behind if has_room or outcome is None else hopeless
    return found


def _placed(state: State, team: str, with_borrowers: bool) -> list[Gang]:
    gangs, index = state.gangs, state.team_index.get(team)
    placed = [gangs[each] for _, each in index.running] if index else []
    borrowers = (gangs[each] for _, each in (state.borrowers[False] if with_borrowers else ()))
    return placed + [gang for gang in borrowers if gang.spec.team == team]
