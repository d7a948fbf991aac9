"""Gives a placed gang's pods their slots: the one that is waiting, or else a new one."""

from collections.abc import Iterator
from itertools import count

from controlplane.cells.nodes import Totals, add_to
from controlplane.draft import Draft
from controlplane.events import PodDismissed, SlotFilled, SlotReleased
from controlplane.fit.member import Member
from controlplane.fit.node import node_misfit, room_misfit
from controlplane.fit.peers import Peers
from controlplane.gangs import PodSet
from controlplane.placement.demand import Demand, declared, gpus_of, member_for
from controlplane.policy.admission import pending_by_set
from controlplane.policy.diagnosis import Diagnosis
from controlplane.policy.start import Refusal, find_more, grant
from controlplane.policy.victims import may_have_victims, preemptible
from controlplane.reasons import Cause, Reason, Wait
from controlplane.records import Gang, Pod, Slot
from controlplane.state import State


def seat_pods(draft: Draft, gang: Gang) -> Wait | None:
    """Says why some member of the minimum is left without a slot, or some pod without one."""
    state = draft.state
    if not (gang.spec.managed or state.members[gang.id].pending):
        return None
    pending = pending_by_set(state, gang)
    wait = None
    for each in gang.spec.root.all_sets():
        pods = [pod for pod in pending.pop(each.name, ()) if not pod.info.gates]
        seat = _seat_by_rank if gang.spec.managed else _seat_in_order
        wait = seat(draft, gang, each, pods) or wait
    strangers = [pod for pods in pending.values() for pod in pods]
    if gang.spec.managed:
        dismiss(draft, strangers)
    elif strangers:
        wait = wait or Wait(Reason.NO_SLOT, f"gang {gang.spec.name} has no member of this shape")
    return wait


def dismiss(draft: Draft, pods: list[Pod]) -> None:
    for pod in pods:
        draft.emit(PodDismissed(draft.now_ms, pod.info.uid, pod.gang))


def free_ranks(state: State, gang: Gang, each: PodSet, start: int = 0) -> Iterator[int]:
    return (rank for rank in count(start) if (gang.id, each.name, rank, False) not in state.slots)


def _seat_by_rank(draft: Draft, gang: Gang, each: PodSet, pods: list[Pod]) -> Wait | None:
    state, wait = draft.state, None
    for pod in pods:
        slot = state.slots.get((gang.id, each.name, pod.info.rank or 0, False))
        if slot is None or slot.pod:
            dismiss(draft, [pod])
        elif _fits(state, slot, pod):
            draft.emit(SlotFilled(draft.now_ms, gang.id, each.name, slot.rank, pod.info.uid))
        else:
            wait = wait or _claim(draft, gang, [member_for(pod, slot.rank)], instead_of=slot)
    ranks = (
        rank for rank in range(each.minimum) if (gang.id, each.name, rank, False) not in state.slots
    )
    missing = list(declared(gang.spec, each, ranks))
    return (_claim(draft, gang, missing) if missing else None) or wait


def _seat_in_order(draft: Draft, gang: Gang, each: PodSet, pods: list[Pod]) -> Wait | None:
    state = draft.state
    if not pods:
        return None
    members = state.members[gang.id]
    vacant = {s.rank: s for _, s in sorted(members.vacant.items()) if s.set_name == each.name}
    # A pod that comes back under its old name returns to its old place.
    former = {slot.tenant: rank for rank, slot in vacant.items() if slot.tenant}
    unseated = []
    for pod in sorted(pods, key=lambda pod: pod.info.name not in former):
        own = vacant.get(former.get(pod.info.name, -1))
        choices = [own] if own and _fits(state, own, pod) else vacant.values()
        if slot := next((slot for slot in choices if _fits(state, slot, pod)), None):
            del vacant[slot.rank]
            draft.emit(SlotFilled(draft.now_ms, gang.id, each.name, slot.rank, pod.info.uid))
        else:
            unseated.append(pod)
    for pod in unseated:
        slot = vacant.pop(next(iter(vacant))) if vacant else None
        rank = slot.rank if slot else next(free_ranks(state, gang, each))
        if slot is None and rank >= each.minimum:
            more = rank < each.maximum
            why = "it gets one when there is room" if more else "all its members are there"
            return Wait(Reason.NO_SLOT, f"gang {gang.spec.name} has no vacant slot: {why}")
        if wait := _claim(draft, gang, [member_for(pod, rank)], instead_of=slot):
            return wait
    return None


def _fits(state: State, slot: Slot, pod: Pod) -> bool:
    """The real pod may differ from what was declared, and the node may have changed since."""
    shape, machine = pod.info.shape, state.machines[slot.node]
    host = state.cells.host_of(slot.node, slot.gpus)
    if host is None:
        if shape.cells or slot.gpus:
            return False
    else:
        mask = host.mask_of(slot.gpus)
        pinned = state.gangs[slot.gang].spec.pinned_cell
        right_type = pinned or not shape.cell_type or shape.cell_type in host.chain.tiers
        if not right_type or not gpus_of(shape, host.chain) == len(slot.gpus) == mask.bit_count():
            return False
        if mask & state.cells.lost_on(host):
            return False
    without_slot: Totals = {}
    add_to(without_slot, slot.shape, -1)
    # Borrowers can stay beside a pod that takes no more than its slot was given.
    used = machine.load.firm if shape == slot.shape and not slot.borrowed else machine.load.present
    if node_misfit(shape, machine) or room_misfit(shape, machine, used, without_slot):
        return False
    peers, member = Peers(state, ignoring=slot.key), member_for(pod, slot.rank)
    return not (peers.concerns(member) and peers.misfit(member, machine))


def move(draft: Draft, gang: Gang, slot: Slot) -> bool:
    """Give an unbound pod another place beside the rest of its gang, if there is one."""
    member = member_for(draft.state.pods[slot.pod], slot.rank)
    return _claim(draft, gang, [member], instead_of=slot) is None


def _claim(
    draft: Draft, gang: Gang, members: list[Member], instead_of: Slot | None = None
) -> Wait | None:
    """Place members of the minimum beside the rest. They may preempt, as the gang could."""
    state, now = draft.state, draft.now_ms
    gang = state.gangs[gang.id]
    assert gang.run
    with draft.trial():
        if instead_of:
            draft.emit(
                SlotReleased(now, gang.id, instead_of.set_name, instead_of.rank, Cause.FINISHED)
            )
        demand = Demand(gang, members, beside=list(state.members[gang.id].slots.values()))
        preempts = not gang.run.borrowed and may_have_victims(state, gang)
        if instead_of and instead_of.extra:
            preempts = False
        found = find_more(draft, demand, preemptible(state, gang, now)[0] if preempts else [])
        if isinstance(found, Refusal):
            wait = Diagnosis(state, demand, found).wait(now)
            return Wait(wait.reason, f"a member of this running gang {wait.message}")
    grant(draft, gang, *found)
    return None
