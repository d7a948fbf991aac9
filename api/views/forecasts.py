"""Answers that come from simulating the policy: explanations, start times and dry runs."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from aiohttp import web

from api.http.auth import caller_of
from api.http.history import now_for
from api.http.turns import CallerTurns
from api.schemas.forecasts import DryRunView, Explanation, Victim
from api.schemas.jobs import place_of, time_or_none
from api.schemas.pod_gangs import GangDetails, live_view, placement_of
from api.views.gang_names import names_of, redact_unreadable, visibility_of
from controlplane.explain import forecast
from controlplane.explain.forecast import TOO_FAR_BACK, Displaced, Estimate
from controlplane.explain.job_status import job_reason
from controlplane.explain.trials import next_trial
from controlplane.explain.waits import explain
from controlplane.history.visibility import Visibility
from controlplane.jobs.specs import gang_spec
from controlplane.model.jobs import Job, JobState
from controlplane.model.records import Gang
from controlplane.policy.queueing import queue
from controlplane.state.state import State
from controlplane.wording.render import words

FRESH_SECONDS = 1.0
# A forecast holds up the event loop. Where those of all teams together are slow, each is reused
# for this many times that cost, even if the state has moved on, so that callers who poll cannot
# crowd out scheduling.
COOLDOWN_FACTOR = 10
SLOW_SECONDS = 0.1
KEPT_SECONDS = 300.0
BUDGET_SECONDS = 0.5  # of CPU for one forecast, after which it leaves the rest without a time


class _CachedForecast(NamedTuple):
    estimates: dict[str, Estimate]
    seq: int
    made_at: float
    cost_seconds: float

    def is_fresh(self, state: State, cost_of_all: float) -> bool:
        age, cooldown = time.monotonic() - self.made_at, cost_of_all * COOLDOWN_FACTOR
        if state.seq == self.seq:
            return age < max(FRESH_SECONDS, cooldown)
        return cost_of_all > SLOW_SECONDS and age < cooldown


@dataclass(slots=True)
class _ForecastCache:
    forecasts: dict[str, _CachedForecast] = field(default_factory=dict)  # by team
    next_at: float = 0.0
    callers: CallerTurns = field(default_factory=CallerTurns)
    next_up: asyncio.Lock = field(default_factory=asyncio.Lock)


_FORECAST_CACHE = web.AppKey("trials", _ForecastCache)
_NOT_YET = Estimate(None, "it has not been estimated yet")


def install_forecasts(app: web.Application) -> None:
    app[_FORECAST_CACHE] = _ForecastCache()


async def wait_for_cooldown(request: web.Request) -> None:
    """After each simulation, the event loop gets an equal time for its other work.

    Callers take turns, however many simulations one of them has asked for.
    """
    cache = request.app[_FORECAST_CACHE]
    async with cache.callers.line_of(caller_of(request).user), cache.next_up:
        while (seconds := cache.next_at - time.monotonic()) > 0:
            await asyncio.sleep(seconds)


def is_cooling_down(request: web.Request) -> bool:
    return request.app[_FORECAST_CACHE].next_at > time.monotonic()


@contextlib.contextmanager
def cpu_budget(request: web.Request, seconds: float | None = None) -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether CPU time is left, and then starts the cooldown."""
    began = time.thread_time()
    yield lambda: time.thread_time() - began < (seconds or BUDGET_SECONDS)
    cache, now = request.app[_FORECAST_CACHE], time.monotonic()
    cache.next_at = max(cache.next_at, now) + time.thread_time() - began


def estimates_for(request: web.Request, state: State, team: str) -> Mapping[str, Estimate]:
    kept = {} if request.query.get("at") else request.app[_FORECAST_CACHE].forecasts
    began, work_began = time.monotonic(), time.thread_time()
    for name in [name for name, old in kept.items() if began - old.made_at > KEPT_SECONDS]:
        del kept[name]
    cost_of_all = sum(each.cost_seconds for each in kept.values())
    if team not in kept or not kept[team].is_fresh(state, cost_of_all):
        with cpu_budget(request) as has_time:
            estimates = forecast.estimates(state, team, now_for(request), has_time)
        kept[team] = _CachedForecast(estimates, state.seq, began, time.thread_time() - work_began)
    return kept[team].estimates


def estimate_of(
    estimates: Mapping[str, Estimate], gang_id: str, position: int
) -> tuple[str | None, str | None]:
    """The time, or why there is none."""
    absent = TOO_FAR_BACK if position > forecast.FORECAST_GANGS else _NOT_YET
    estimate = estimates.get(gang_id, absent)
    return time_or_none(estimate.start_ms), estimate.why_unknown or None


def explanation(
    request: web.Request, state: State, job: Job, visibility: Visibility
) -> Explanation:
    """An array's place in the queue is that of its next trial."""
    subject = (job.spec.array and next_trial(state, job)) or job
    gang, now_ms = state.gangs.get(subject.id), now_for(request)
    with cpu_budget(request):
        wait = visibility.applied(explain(state, gang.id, now_ms)) if gang else None
    reason, message = job_reason(state, job, wait)
    position = start = note = None
    if gang and gang.queued:
        position, start, note = _standing(request, state, gang)
    elif job.awaited and gang:
        note = "it joins the queue once the jobs that it depends on have ended"
    elif subject.spec.array and gang and not job.spec.suspend:
        note = "none of its trials waits in the queue"
    elif gang and gang.suspended:
        note = "it is not in the queue"
    elif gang and job.progress.state is JobState.QUEUED:
        start = time_or_none(now_ms)
    return Explanation(
        id=job.id,
        state=job.progress.state,
        reason=reason,
        message=message,
        position=position,
        estimated_start=start,
        estimate_note=note,
    )


def gang_details(
    request: web.Request, state: State, gang: Gang, visibility: Visibility
) -> GangDetails:
    with cpu_budget(request):
        wait = visibility.applied(explain(state, gang.id, now_for(request)))
    position, start, note = _standing(request, state, gang) if gang.queued else (None, None, None)
    return GangDetails(
        **vars(live_view(state, gang, wait)),
        position=position,
        estimated_start=start,
        estimate_note=note,
        placement=placement_of(state, gang),
    )


def _standing(request: web.Request, state: State, gang: Gang) -> tuple[int, str | None, str | None]:
    """Its position in its queue, and when it may start or why that is not known."""
    position = queue.position(state, gang, now_for(request)) + 1
    is_near = position <= forecast.FORECAST_GANGS
    estimates = estimates_for(request, state, gang.spec.team) if is_near else {}
    return position, *estimate_of(estimates, gang.id, position)


async def dry_run_view(request: web.Request, state: State, job: Job) -> DryRunView:
    array = job.spec.array
    copies = array.most_at_once if array else 1
    with cpu_budget(request) as has_time:
        found = forecast.dry_run(state, gang_spec(job), now_for(request), has_time, copies)
    victims = [victim_view(state, each) for each in found.victims]
    wait = (await visibility_of(request)).applied(found.wait)
    return DryRunView(
        starts_now=found.wait is None,
        reason=found.wait.reason if found.wait else None,
        message=words(wait.message) if wait else None,
        estimated_start=time_or_none(found.estimate.start_ms),
        estimate_note=found.estimate.why_unknown or None,
        placement=[place_of(slot) for slot in found.slots],
        trials=found.started if array else None,
        preempts=await redact_unreadable(request, victims),
    )


def victim_view(state: State, displaced: Displaced) -> Victim:
    gang = displaced.gang
    names = names_of(state, gang)
    pods, left = displaced.pods, len(state.members[gang.id].slots) - displaced.pods
    return Victim(
        **names,
        level=gang.spec.level,
        opportunistic=gang.spec.opportunistic,
        pods=pods,
        pods_left=left,
        moved=displaced.moved,
    )
