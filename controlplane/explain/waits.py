"""Why a gang waits right now, found by trying it as the planner would. Any replica can ask."""

import sys
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache

from msgspec.structs import replace

from controlplane.cells.free_gpus import Unnamed
from controlplane.explain.hints import burst_hint, holders
from controlplane.explain.maintenance import maintenance_note
from controlplane.model.compute import NO_COMPUTE
from controlplane.model.gangs import Group
from controlplane.model.gpus import as_number
from controlplane.model.messages import Value, message
from controlplane.model.reasons import NOT_TRIED, Reason, Wait
from controlplane.model.records import Gang
from controlplane.model.tenure import Tenure
from controlplane.placement.demand import Demand
from controlplane.planner.subqueues import depends_on_other_pods
from controlplane.policy.admission.checks import Demands, Ineligible
from controlplane.policy.admission.needs import unit_of
from controlplane.policy.admission.surge import is_surge
from controlplane.policy.preemption.holds import awaited_pods
from controlplane.policy.queueing.compute_waits import amounts
from controlplane.policy.queueing.diagnosis import (
    SEARCH_LIMIT,
    Diagnosis,
    with_causes,
    with_position,
)
from controlplane.policy.queueing.start import at_search_limit
from controlplane.policy.queueing.trial import NotStarted, scratch, try_now
from controlplane.policy.running.assign import assign_pods
from controlplane.policy.running.timeouts import wait_for_victims
from controlplane.state.budget import Limit, OutOfChecks, allowance
from controlplane.state.draft import Draft
from controlplane.state.state import State

# Other work is in the way, and nothing is wrong with the gang or the hardware.
BUSY = (Reason.GPUS_BUSY, Reason.FRAGMENTED, Reason.RESERVED, Reason.NO_IDLE_GPUS)

_SHORT_OF_HARDWARE = (Reason.BAD_HARDWARE, Reason.SHORTFALL, Reason.MAINTENANCE)
# The log has these current, with their numbers.
_KEPT_CURRENT = (*NOT_TRIED, Reason.DEPENDENCY, Reason.BACKING_OFF, Reason.POD_REFUSED)
_STARTING = Wait(Reason.STARTING, message("placed.starting"))
_ASK = message("wait.ask_explain")


def explain(state: State, gang_id: str, now_ms: int) -> Wait:
    """Why it waits, or else what it holds."""
    gang = state.gangs[gang_id]
    wait = Explainer(state, now_ms).wait(gang)
    return wait or _with_notes(state, gang, _running(state, gang), now_ms)


class Explainer:
    """The reasons of many gangs at one moment. Those that ask for the same thing share one try."""

    def __init__(
        self,
        state: State,
        now_ms: int,
        has_time: Callable[[], bool] = lambda: True,
        most_counted: int = sys.maxsize,
    ) -> None:
        """Once `has_time` says no, a gang gets its logged code and its place, and no old words."""
        self._state, self._now_ms = state, now_ms
        self._has_time, self._most_counted = has_time, most_counted
        self._demands = Demands()
        self._by_kind: dict[Hashable, Wait] = {}

    @cached_property
    def _unnamed(self) -> Unnamed:
        return self._state.unnamed_gpus()

    def wait(self, gang: Gang | None) -> Wait | None:
        """None for a placed gang that waits for nothing."""
        if gang is None or (gang.run and not gang.wait):
            return None
        state, now_ms = self._state, self._now_ms
        if not self._has_time():
            wait = _untried(gang)
        elif gang.run:
            return _with_notes(state, gang, self._of_placed(gang), now_ms)
        else:
            wait = self._of_unplaced(gang)
        return wait and with_position(state, gang, wait, now_ms, self._most_counted)

    def _of_unplaced(self, gang: Gang) -> Wait:
        state = self._state
        demand = self._demands.of(state, gang, self._now_ms)
        if isinstance(demand, Ineligible):
            return demand.wait
        if known := self._by_kind.get(kind := _kind_of(state, demand)):
            return known
        with scratch(state, self._now_ms) as draft:
            outcome: Ineligible | NotStarted | None
            if gang.wait and gang.wait.reason is Reason.SEARCH_LIMIT:  # the planner paces that try
                outcome = NotStarted(demand, at_search_limit(gang.spec.opportunistic))
            else:
                outcome = try_now(draft, gang)
            if not isinstance(outcome, NotStarted):
                return outcome.wait if outcome else _STARTING
            wait = _diagnosed(draft, outcome, self._unnamed)
        if not depends_on_other_pods(outcome.refusal):  # each gang has labels of its own
            self._by_kind[kind] = wait
        return wait

    def _of_placed(self, gang: Gang) -> Wait:
        state, slots = self._state, self._state.members[gang.id].slots
        if pods := awaited_pods(state, slots.values()):
            return wait_for_victims(gang, pods)
        try:
            checks = allowance(len(state.machines), len(slots))
            with scratch(state, self._now_ms) as draft, Limit(state.meter, checks):
                unassigned = assign_pods(draft, gang)
        except OutOfChecks:
            return SEARCH_LIMIT
        return unassigned.wait if unassigned else _STARTING


def _kind_of(state: State, demand: Demand) -> Hashable:
    gang = demand.gang
    terms = replace(gang.spec, name="", generation="", root=Group())
    traits = (gang.overdue, gang.bar, gang.reservation is None, is_surge(state, gang))
    return terms, traits, demand.root.outline()


def _untried(gang: Gang) -> Wait | None:
    logged = gang.wait
    if logged is None or (logged.reason in _KEPT_CURRENT and not gang.run):
        return logged
    return Wait(logged.reason, message("wait.untried", team=gang.spec.team, causes=(_ASK,)))


@lru_cache(maxsize=1024)
def far_back(reason: Reason, team: str, most_counted: int) -> Wait:
    """It stays true for as long as more than so many are ahead."""
    causes = (message("wait.behind_many", jobs=most_counted), _ASK)
    return Wait(reason, message("wait.untried", team=team, causes=causes))


def _diagnosed(draft: Draft, outcome: NotStarted, unnamed: Unnamed) -> Wait:
    state, demand = draft.state, outcome.demand
    diagnosis = Diagnosis(state, demand, outcome.refusal, unnamed)
    wait = diagnosis.without_position(draft.now_ms)
    if wait.reason in BUSY and wait.reason is not Reason.RESERVED and diagnosis.supply:
        wait = with_causes(wait, holders(state, demand.gang, diagnosis.supply), at=1)
    if wait.reason in (*BUSY, *_SHORT_OF_HARDWARE):
        wait = with_causes(wait, burst_hint(state, demand, unnamed, draft.now_ms))
    return wait


def _with_notes(state: State, gang: Gang, wait: Wait, now_ms: int) -> Wait:
    assert gang.run
    if note := gang.run.move_note:
        wait = replace(wait, message=message("move.noted", state=wait.message, note=note))
    if note := maintenance_note(state, gang, now_ms):
        wait = replace(wait, message=message("maintenance.noted", state=wait.message, note=note))
    return wait


def _running(state: State, gang: Gang) -> Wait:
    assert gang.run
    held, team = _holding(state, gang), gang.spec.team
    compute = state.compute.gangs.get(gang.id) if state.compute.is_shared else None
    match gang.run.tenure:
        case Tenure.OVER_SHARE:
            borrowed = amounts(compute.borrowed if compute else NO_COMPUTE)
            return Wait(Reason.RUNNING, message("compute.borrows", team=team, held=borrowed))
        case Tenure.GUARANTEED if compute and any(compute.firm):
            return Wait(
                Reason.RUNNING, message("compute.holds", team=team, held=amounts(compute.firm))
            )
        case Tenure.GUARANTEED | Tenure.BACKFILL if not held["gpus"]:
            return Wait(Reason.RUNNING, message("placed.has_room", team=team))
        case Tenure.GUARANTEED | Tenure.BACKFILL:
            return Wait(Reason.RUNNING, message("placed.holds", team=team, **held))
        case Tenure.STANDBY:
            return Wait(Reason.RUNNING, message("placed.has_standby", team=team, **held))
        case Tenure.BURSTING:
            return Wait(Reason.RUNNING, message("placed.bursts", **held))
        case Tenure.OPPORTUNISTIC if _is_short_loan(state, gang):
            return Wait(Reason.RUNNING, message("placed.borrows_held", **held))
        case Tenure.OPPORTUNISTIC | Tenure.DEMOTED:
            return Wait(Reason.RUNNING, message("placed.borrows", **held))


def _holding(state: State, gang: Gang) -> dict[str, Value]:
    """Its GPUs, or where it has only other cells, those."""
    members = state.members[gang.id]
    cells = () if members.gpus else state.cells.gpus_by_chain(members.slots.values()).items()
    for chain, amount in cells:
        return {"gpus": as_number(amount), **unit_of(state.cells.chains[chain])}
    return {"gpus": as_number(members.gpus)}


def _is_short_loan(state: State, gang: Gang) -> bool:
    slots = state.members[gang.id].slots.values()
    return any(state.machines[slot.node].lenders(slot) for slot in slots)


def start_or_explain(draft: Draft, gang: Gang) -> Wait | None:
    """Start the gang on the draft, or say why it cannot start."""
    outcome = try_now(draft, gang)
    if isinstance(outcome, NotStarted):
        wait = _diagnosed(draft, outcome, draft.state.unnamed_gpus())
        return with_position(draft.state, gang, wait, draft.now_ms)
    return outcome.wait if outcome else None
