"""Turns a refusal into a reason, and the reason into a message with its numbers."""

import sys
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.cells.chain import Chain
from controlplane.cells.downtime import Downtime
from controlplane.cells.free_gpus import NONE_UNNAMED, Unnamed, free_and_lost
from controlplane.cells.supply import Allotment, Supply
from controlplane.fit.node import Misfit
from controlplane.model.claimants import Failure
from controlplane.model.events import GangWaited
from controlplane.model.gpus import GpuAmount, amount_of, as_number
from controlplane.model.loans import Handover
from controlplane.model.messages import Message, message, name_for, some_of
from controlplane.model.reasons import Reason, Wait
from controlplane.model.records import Gang
from controlplane.placement.demand import Demand, SupplyMap, total_gpus
from controlplane.placement.loans import handovers_against
from controlplane.policy.admission.cards import why_no_card
from controlplane.policy.admission.checks import Ineligible
from controlplane.policy.admission.loans import loan_notes
from controlplane.policy.admission.needs import describe_need, owner_in, unit_of
from controlplane.policy.admission.surge import is_surge, why_surge_waits
from controlplane.policy.queueing import queue
from controlplane.policy.queueing.compute_waits import why_over_share
from controlplane.policy.queueing.maintenance_waits import closed_for, why_maintenance
from controlplane.policy.queueing.start import StartFailure
from controlplane.state.draft import Draft
from controlplane.state.state import State

SEARCH_LIMIT = Wait(Reason.SEARCH_LIMIT, message("wait.search_limit"))

_MOST_MISFITS = 4
_FAILURES = {
    Failure.CREATE: message("barred.create"),
    Failure.VOLUME: message("barred.volume"),
    Failure.BIND: message("barred.bind"),
    Failure.START: message("barred.start"),
}


class _Shortage(NamedTuple):
    """The supply that comes closest."""

    source: SupplyMap
    supply: Supply
    size: GpuAmount  # of the largest pod
    needed: GpuAmount
    free: int  # whole GPUs
    lost: int


class Diagnosis:
    """The reason is worked out at once. Most never need their message."""

    def __init__(
        self, state: State, demand: Demand, refusal: StartFailure, unnamed: Unnamed = NONE_UNNAMED
    ) -> None:
        """`unnamed` only makes the numbers exact, so the planner saves itself finding them."""
        state.cells.refresh()
        self._state, self._demand, self._refusal, self._unnamed = state, demand, refusal, unnamed
        self._shortage = _closest(demand, demand.sources(state.cells, refusal.borrow), unnamed)
        self._no_card = why_no_card(state, demand, refusal.borrow)
        self.reason = self._reason()
        self._downtimes = self._maintenance() if state.window_index.by_node else []
        if self._downtimes:
            self.reason = Reason.MAINTENANCE

    def _reason(self) -> Reason:
        refusal, short = self._refusal, self._shortage
        if refusal.limit:
            return Reason.NOT_ALLOWED if refusal.forbidden else Reason.USER_LIMIT
        if self._no_card:
            return Reason.NO_MATCHING_NODE
        if refusal.room.out_of_checks:
            return Reason.SEARCH_LIMIT
        if refusal.reserved_for:
            return Reason.RESERVED
        if refusal.over_share:
            return Reason.OVER_SHARE
        if short and short.free >= short.needed and self._handovers():
            return Reason.LOAN
        if refusal.room.misfits or refusal.room.shortage or short is None:
            return Reason.NO_MATCHING_NODE
        if not isinstance(short.supply, Allotment):
            return Reason.NO_IDLE_GPUS
        if self._lacks_hardware(short):
            return Reason.SHORTFALL
        if short.supply.gpu_count - short.lost < short.needed:
            return Reason.BAD_HARDWARE
        within_reach = short.free + self._left_on_shared(short) + refusal.preemptible_gpus
        if within_reach + short.lost < short.needed:
            return Reason.GPUS_BUSY
        if within_reach < short.needed or (refusal.room.searched and self._damage_matters()):
            return Reason.BAD_HARDWARE
        idle = short.free + short.lost == short.supply.gpu_count
        return Reason.BAD_HARDWARE if idle and short.lost else Reason.FRAGMENTED

    def _left_on_shared(self, short: _Shortage) -> GpuAmount:
        demand = self._demand
        return short.supply.left_on_shared(demand.spec.team) if demand.shares_gpus else 0

    def _lacks_hardware(self, short: _Shortage) -> bool:
        """Whether it would start if its team's share of a pool had more nodes behind it."""
        if not (supply := short.supply).chain.config.is_live_pool:
            return False
        within_reach = short.free + self._left_on_shared(short) + self._refusal.preemptible_gpus
        is_scattered = self._refusal.room.searched and within_reach >= short.needed
        would_do = supply.missing_gpus and within_reach + supply.missing_gpus >= short.needed
        return supply.gpu_count < short.needed or bool(would_do and not is_scattered)

    def _handovers(self) -> list[Handover]:
        state = self._state
        return handovers_against(state, self._demand.gang, state.now_ms, self._refusal.borrow)

    def _maintenance(self) -> list[Downtime]:
        """The windows behind a reason that is about nodes."""
        short, downtimes = self._shortage, list(self._refusal.room.downtimes)
        is_short = self.reason in (Reason.BAD_HARDWARE, Reason.SHORTFALL)
        if is_short and short and isinstance(short.supply, Allotment):
            return list(closed_for(short.supply))
        return downtimes if self.reason is Reason.NO_MATCHING_NODE else []

    def _damage_matters(self) -> bool:
        assert self._shortage
        allotment = self._shortage.supply
        assert isinstance(allotment, Allotment)
        return bool(
            allotment.lost_gpus
            or (allotment.free_list.has_damage and any(allotment.spare.values()))
        )

    @property
    def supply(self) -> Supply | None:
        """The one that comes closest."""
        return self._shortage.supply if self._shortage else None

    def wait(self, now_ms: int) -> Wait:
        return with_position(self._state, self._demand.gang, self.without_position(now_ms), now_ms)

    def without_position(self, now_ms: int) -> Wait:
        state, gang = self._state, self._demand.gang
        if stated := self._refusal.limit or self._no_card:
            return Wait(self.reason, stated)
        if self._shortage is None and self._demand.gpu_needs:
            return Wait(Reason.NEVER_FITS, message("admission.no_such_gpus", team=gang.spec.team))
        need = describe_need(self._demand, self._shortage.source if self._shortage else {})
        causes = self._causes() + why_maintenance(state, gang, self._downtimes, now_ms)
        if gang.bar:
            causes.append(message("wait.barred", failure=_FAILURES[gang.bar.failure]))
        if gang.queued and is_surge(state, gang):
            causes.append(why_surge_waits(gang.spec))
        head = state.gangs.get(self._refusal.reserved_for)
        why = message("wait.needs", need=need, causes=tuple(causes))
        return Wait(self.reason, why, head.spec.name if head else "")

    def _causes(self) -> list[Message]:
        refusal, short, team = self._refusal, self._shortage, self._demand.spec.team
        if self.reason is Reason.SEARCH_LIMIT:
            return [SEARCH_LIMIT.message]
        if self.reason is Reason.LOAN:
            return [message("loan.handover", at_ms=self._handovers()[0].at_ms)]
        if self.reason is Reason.RESERVED:
            head = self._state.gangs[refusal.reserved_for].spec
            holder = name_for(self._demand.spec.namespace, "job", head.namespace, head.name)
            return [message("wait.reserved", team=team, holder=holder)]
        if self.reason is Reason.OVER_SHARE:
            return why_over_share(self._state, self._demand)
        if self.reason is Reason.MAINTENANCE and refusal.room.misfits:
            return []
        if self.reason is Reason.NO_MATCHING_NODE or short is None:
            return [refusal.room.shortage or self._misfits()]
        causes = [self._room(short)]
        if self.reason is Reason.SHORTFALL or short.supply.missing_gpus:
            causes.append(_shortfall(team, short.supply))
        if self.reason in (Reason.BAD_HARDWARE, Reason.SHORTFALL, Reason.MAINTENANCE):
            causes += _damage(short.supply.chain, self._unnamed)
        elif self.reason is Reason.FRAGMENTED and refusal.room.searched:
            causes.append(self._shape(short))
        elif self.reason is Reason.FRAGMENTED and refusal.preemptible_gpus:
            gpus, unit = as_number(refusal.preemptible_gpus), unit_of(short.supply.chain)
            causes.append(message("wait.scattered_victims", gpus=gpus, **unit))
        causes += () if refusal.borrow else loan_notes(self._state, team, short.supply.chain.name)
        if refusal.retry_ms:
            causes.append(message("wait.protected_victims"))
        if refusal.no_move.over_budget:
            causes.append(message("move.over_budget", team=team))
        return causes

    def _room(self, short: _Shortage) -> Message:
        idle = self._refusal.borrow
        owner, unit = owner_in(self._state, self._demand.spec, short.supply)
        if not isinstance(short.size, int):
            most = amount_of(short.supply.shared.most_left(self._demand.spec.team))
            left = as_number(self._left_on_shared(short))
            return message(
                "wait.fraction_room",
                owner=owner,
                idle=idle,
                gpus=short.free,
                left=left,
                most=as_number(most),
            )
        if short.size == 1 or not short.free:
            if idle:
                return message("wait.idle_gpus", owner=owner, gpus=short.free, **unit)
            return message("wait.free_gpus", owner=owner, gpus=short.free, **unit)
        pods = min(short.supply.capacity(short.size), short.free // short.size)
        return message(
            "wait.room",
            owner=owner,
            idle=idle,
            pods=pods,
            whole_node=short.size == short.supply.chain.node_size,
            scattered=short.free - pods * short.size,
            **unit,
        )

    def _shape(self, short: _Shortage) -> Message:
        allotment, within = short.supply, self._demand.root.within_cell
        tier = allotment.chain.tiers.get(within, 0)
        if isinstance(allotment, Allotment) and tier > max(allotment.assigned):
            return message("wait.no_whole_cell", cell_type=within, team=self._demand.spec.team)
        return message("wait.scattered", **unit_of(allotment.chain))

    def _misfits(self) -> Message:
        counts = Counter[Misfit]()
        for misfit, nodes in Counter(self._refusal.room.misfits.values()).items():
            counts[replace(misfit, downtime=None)] += nodes  # the words name no window
        commonest = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:_MOST_MISFITS]
        misfits = (message("wait.nodes", misfit=each.message, nodes=n) for each, n in commonest)
        return message("wait.no_node", misfits=tuple(misfits))


def with_causes(wait: Wait, causes: Sequence[Message], at: int = sys.maxsize) -> Wait:
    """A wait that lists no causes, such as for a user's limit, stays as it is."""
    old = wait.message.values.get("causes")
    if not (causes and isinstance(old, tuple)):
        return wait
    values = wait.message.values | {"causes": (*old[:at], *causes, *old[at:])}
    return Wait(wait.reason, Message(wait.message.code, values), wait.behind)


def with_position(
    state: State, gang: Gang, wait: Wait, now_ms: int, most_counted: int = sys.maxsize
) -> Wait:
    ahead = queue.position(state, gang, now_ms) if gang.queued else 0
    if not (ahead and "causes" in wait.message.values):
        return wait
    if ahead > most_counted:
        return with_causes(wait, [message("wait.behind_many", jobs=most_counted)])
    head = wait.behind or next(queue.in_order(state, gang.spec.team, now_ms)).spec.name
    return with_causes(replace(wait, behind=head), [message("wait.behind", jobs=ahead)])


def log_reason(draft: Draft, gang_id: str, wait: Wait | None) -> None:
    """Only when the reason changes: its numbers may change with every job that ends."""
    old = draft.state.gangs[gang_id].wait
    if (old and old.reason) != (wait and wait.reason):
        draft.emit(GangWaited(draft.now_ms, gang_id, wait))


def log_ineligible(draft: Draft, gang: Gang, why: Ineligible) -> None:
    if (gang.wait, gang.awaits) != why:
        draft.emit(GangWaited(draft.now_ms, gang.id, why.wait, why.awaits))


def _shortfall(team: str, supply: Supply) -> Message:
    pool, gpus, missing = supply.chain.name, supply.gpu_count, supply.missing_gpus
    if missing:
        return message("wait.shortfall", team=team, pool=pool, gpus=gpus, missing=missing)
    return message("wait.small_domains", team=team, pool=pool, gpus=gpus)


def _damage(chain: Chain, unnamed: Unnamed) -> list[Message]:
    causes = []
    bad = (host.machine for host in chain.hosts if host.bad)
    if damaged := sum(not (machine.set_aside or machine.in_maintenance) for machine in bad):
        causes.append(message("wait.bad_hardware", nodes=damaged))
    doubts = (host.machine.gpu_health.doubt(host.machine.name) for host in chain.hosts if host.bad)
    causes += islice(filter(None, doubts), _MOST_MISFITS)
    if aside := [host.machine.name for host in chain.hosts if host.machine.set_aside]:
        causes.append(message("wait.set_aside", nodes=len(aside), names=some_of(aside)))
    foreign = (host.lost & ~host.bad | unnamed.get(host, 0) for host in chain.hosts)
    if taken := sum(mask.bit_count() for mask in foreign):
        causes.append(message("wait.foreign_pods", gpus=taken))
    return causes


def _closest(demand: Demand, sources: list[SupplyMap], unnamed: Unnamed) -> _Shortage | None:
    best = None
    for source in sources:
        shortages = [
            _Shortage(
                source, supply, max(sizes), total_gpus(sizes), *free_and_lost(supply, unnamed)
            )
            for supply, sizes in demand.tally(source).items()
        ]
        worst = shortages[0] if len(shortages) == 1 else min(shortages, key=_margin, default=None)
        if worst and (best is None or _margin(worst) > _margin(best)):
            best = worst
    return best


def _margin(shortage: _Shortage) -> tuple[bool, GpuAmount]:
    pods = shortage.supply.room_for(shortage.size, "", when_empty=True)
    possible = pods * shortage.size >= shortage.needed
    return (possible, shortage.free - shortage.needed)
