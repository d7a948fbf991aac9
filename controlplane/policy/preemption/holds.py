"""What a gang's held slots wait for, and taking them back from short loans."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from controlplane.model.events import PodDismissed, SlotReleased
from controlplane.model.gpus import UsedGpus
from controlplane.model.reasons import Cause
from controlplane.model.records import Gang, Pod, Slot
from controlplane.placement.in_place import event_slot
from controlplane.policy.ageing import release
from controlplane.state.draft import Draft
from controlplane.state.state import State

SLOW_AFTER_MS = 5_000  # a pod that heeds SIGTERM has gone by then
RECALL_GRACE_SECONDS = 1  # with 0, the API server would not wait for the containers to end


def awaited_pods(state: State, slots: Iterable[Slot]) -> list[Pod]:
    uids = {uid for slot in slots for uid in slot.blockers}
    return [state.pods[uid] for uid in sorted(uids) if uid in state.pods]


def slow_from_ms(slots: Iterable[Slot]) -> int:
    return max((slot.since_ms for slot in slots if slot.blockers), default=0) + SLOW_AFTER_MS


def behind(state: State, slot: Slot, uids: Iterable[str]) -> Slot:
    """The slot, to be used once these pods have gone."""
    if not (blockers := tuple(sorted(uids))):
        return slot
    borrowers = (pod for uid in blockers if was_reclaimed(pod := state.pods[uid]))
    teams = {state.gangs[pod.gang].spec.team for pod in borrowers if pod.gang}
    return replace(slot, blockers=blockers, taken_from=tuple(sorted(teams)))


def was_reclaimed(pod: Pod) -> bool:
    return pod.eviction is not None and pod.eviction.cause is Cause.RECLAIMED


def was_recalled(pod: Pod) -> bool:
    return pod.eviction is not None and pod.eviction.grace_seconds == RECALL_GRACE_SECONDS


def _lenders(held: Sequence[Slot]) -> list[Slot]:
    """A fraction lends nothing. Whoever else is on its GPU has room of their own there."""
    return [slot for slot in held if not (slot.borrowed or slot.fraction)]


def borrowers_of(state: State, held: Sequence[Slot]) -> list[Slot]:
    """The slots of short loans on these GPUs."""
    held = _lenders(held)
    gpus, nodes = UsedGpus(held), {slot.node for slot in held}
    slots = (slot for node in nodes for slot in state.machines[node].slots.values())
    return sorted((s for s in slots if s.borrowed and gpus.overlaps(s)), key=lambda s: s.key)


def former_borrowers_of(state: State, held: Sequence[Slot]) -> list[Pod]:
    """The pods of short loans that have ended. Any other pod there is awaited, or has no right."""
    held = _lenders(held)
    gpus, awaited = UsedGpus(held), {uid for slot in held for uid in slot.blockers}
    machines = map(state.machines.get, sorted({slot.node for slot in held}))
    return [
        pod
        for machine in filter(None, machines)
        for uid, pod in sorted(machine.pods.items())
        if uid not in awaited and gpus.overlaps(pod)
        if pod.eviction and pod.eviction.cause is not Cause.DOUBLE_BOOKED
    ]


def evict_borrower(draft: Draft, slot: Slot, claimant: Gang) -> None:
    """An extra member goes alone, and any other takes its whole gang along."""
    if slot.extra:
        place = (slot.gang, slot.set_name, slot.rank)
        draft.emit(SlotReleased(draft.now_ms, *place, Cause.RECLAIMED, claimant.spec.name))
    else:
        release(draft, slot.gang, Cause.RECLAIMED, claimant.spec.name)


def recall_loans(
    draft: Draft, gang: Gang, held: Sequence[Slot], wanted: Sequence[Slot]
) -> tuple[Slot, ...]:
    """End the loans of `held` on the nodes of `wanted`. Return those, behind the loans' pods."""
    state, now, nodes = draft.state, draft.now_ms, {slot.node for slot in wanted}
    held = [slot for slot in held if slot.node in nodes]
    for slot in sorted(borrowers_of(state, held), key=lambda slot: slot.extra):
        if slot.key in state.slots:
            evict_borrower(draft, slot, gang)
    by_node: dict[str, list[str]] = {}
    for pod in former_borrowers_of(state, held):
        by_node.setdefault(pod.node, []).append(pod.info.uid)
        draft.emit(PodDismissed(now, pod.info.uid, pod.gang, grace_seconds=RECALL_GRACE_SECONDS))
    return tuple(behind(state, event_slot(slot), by_node.get(slot.node, ())) for slot in wanted)
