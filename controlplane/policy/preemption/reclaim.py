"""Taking cells back from borrowers, and naming the pods that a new slot must wait for."""

from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from controlplane.cells.nodes import Machine, Totals, add_to, footprint, is_draining, volume_name
from controlplane.fit.member import Member
from controlplane.fit.node import clashes
from controlplane.fit.node_parts import NodeParts, capacity, divisible
from controlplane.fit.peers import Peers
from controlplane.fit.sharing import other_teams_slices
from controlplane.model.events import GangDemoted, GangPlaced
from controlplane.model.gpus import UsedGpus
from controlplane.model.records import Gang, Pod, Slot
from controlplane.model.shapes import PodShape
from controlplane.model.tenure import Tenure
from controlplane.placement.demand import Demand, member_in
from controlplane.placement.eviction_cost import breaks_budget, work_lost, yields_without_gpus
from controlplane.placement.in_place import event_slot
from controlplane.policy.preemption.elsewhere import cheaper_place
from controlplane.policy.preemption.excess import excluding, holding_excess
from controlplane.policy.preemption.holds import behind, evict_borrower
from controlplane.policy.preemption.promotion import keep_standby
from controlplane.policy.preemption.sharers import Arrivals
from controlplane.state.draft import Draft

NewSlot = tuple[Slot, Member]


class Reclaim:
    """Call `clear`, emit the event that takes the slots, and then call `move_to_standby`."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._state = draft, draft.state
        self._evicted_with_standby: list[tuple[str, list[Slot]]] = []
        self._placed: list[str] = []  # none evicts another elsewhere, or that might never end

    def clear(
        self, gang: Gang, new_slots: Sequence[NewSlot], evicts: bool = False
    ) -> tuple[Slot, ...]:
        """Borrowed slots are on idle GPUs, unless the gang `evicts` there and not in its cells."""
        self._placed.append(gang.id)
        evicts |= not new_slots[0][0].borrowed
        by_node: dict[str, list[NewSlot]] = {}
        for each in new_slots:
            by_node.setdefault(each[0].node, []).append(each)
        if not new_slots[0][0].borrowed:
            self._take_back_excess(gang, new_slots, by_node)
        has_cells = any(slot.gpus for slot, _ in new_slots)
        blockers = {
            node: self._clear_node(gang, self._state.machines[node], here, has_cells)
            for node, here in by_node.items()
            if evicts
        }
        same_named, conflicts = (
            self._same_named_pods(gang),
            self._clear_anti_affinity(gang, new_slots) if evicts else [],
        )
        if not (same_named or conflicts or any(blockers.values())):
            return tuple(slot for slot, _ in new_slots)
        slots = []
        for slot, _ in new_slots:
            pods = {
                *blockers.get(slot.node, ()),
                *conflicts,
                *same_named.get((slot.set_name, slot.rank), ()),
            }
            slots.append(behind(self._state, slot, pods))
        return tuple(slots)

    def _take_back_excess(
        self, gang: Gang, new_slots: Sequence[NewSlot], by_node: dict[str, list[NewSlot]]
    ) -> None:
        """Evict other teams' guaranteed gangs where what they borrowed of a node is in the way."""
        state, now = self._state, self._draft.now_ms
        held = (slot.shape for slot in state.members[gang.id].slots.values())
        parts = NodeParts(state, gang.spec, chain((each.shape for _, each in new_slots), held))
        # All are chosen first, since an eviction can unbind a cell and so change a team's part.
        victims = excluding(state, parts, new_slots)
        for node, here in by_node.items():
            victims += holding_excess(state, parts, gang.id, state.machines[node], here, now)
        for slot in victims:
            if not slot.standby:
                self._evict(slot, gang)
            elif slot.key in state.slots:
                self._draft.emit(GangDemoted(now, slot.gang, gang.spec.name))

    def _clear_anti_affinity(self, gang: Gang, new_slots: Sequence[NewSlot]) -> list[str]:
        """Evict the borrowers, on any node, whose anti-affinity conflicts with a member."""
        state = self._state
        has_anti_affinity = state.machines.anti_affinity or any(
            m.shape.anti_affinity for _, m in new_slots
        )
        while has_anti_affinity:
            peers = Peers(state, may_evict=True)
            conflicts = [
                conflict
                for slot, member in new_slots
                for conflict in peers.in_the_way(member, state.machines[slot.node])
            ]
            slots = sorted((each for each in conflicts if isinstance(each, Slot)), key=self._cost)
            if not slots:
                return [each.info.uid for each in conflicts if isinstance(each, Pod)]
            self._evict(slots[0], gang)
        return []

    def _same_named_pods(self, gang: Gang) -> dict[tuple[str, int | None], list[str]]:
        """A pod that we make has a stable name, so the last pod of that name must be gone.

        One on a node that is down may never go, and its successor gets another name.
        """
        found: dict[tuple[str, int | None], list[str]] = {}
        for uid, pod in self._state.members[gang.id].leaving.items():
            if gang.spec.managed and is_draining(pod) and not self._state.is_down(pod.node):
                found.setdefault((pod.info.set_name, pod.info.rank), []).append(uid)
        return found

    def _clear_node(
        self, gang: Gang, machine: Machine, new_slots: list[NewSlot], has_cells: bool
    ) -> list[str]:
        if not (machine.pods or self._borrowers(machine)):
            return []
        gpus = UsedGpus(slot for slot, _ in new_slots if not slot.fraction)
        for slot in sorted(self._borrowers(machine), key=lambda slot: (slot.extra, slot.key)):
            if gpus.overlaps(slot):
                self._evict(slot, gang)
        arrivals = Arrivals(gang, machine, (slot for slot, _ in new_slots))
        for gpu in arrivals.gpus:
            for slot in arrivals.borrowers_in_the_way(gpu, self._cost):
                self._evict(slot, gang)
        blockers = [uid for uid in self._draining(machine) if gpus.overlaps(machine.pods[uid])]
        blockers += [uid for gpu in arrivals.gpus for uid in arrivals.pods_in_the_way(gpu)]
        if machine.offer.parts:
            blockers += self._clear_time_slices(gang, machine, new_slots)
        blockers = list(dict.fromkeys(blockers))
        if not (machine.pods or self._borrowers(machine)):
            return blockers
        while lacking := _lacking(machine, new_slots, blockers):
            leaving = (uid for uid in self._draining(machine) if uid not in blockers)
            if uid := next(
                (u for u in leaving if _uses(machine, machine.pods[u].info.shape, lacking)), ""
            ):
                blockers.append(uid)
            elif users := [
                s
                for s in self._borrowers(machine)
                if _uses(machine, s.shape, lacking)
                and (has_cells or yields_without_gpus(self._state, s, gang.spec))
            ]:
                self._evict(min(users, key=self._cost), gang)
            else:
                break
        return blockers

    def _clear_time_slices(
        self, gang: Gang, machine: Machine, new_slots: list[NewSlot]
    ) -> list[str]:
        def others() -> list[Slot | Pod]:
            state, shapes = self._state, dict.fromkeys(member.shape for _, member in new_slots)
            return [
                o for s in shapes for o in other_teams_slices(state, machine, s, gang.spec.team)
            ]

        borrowers = {
            each.key: each for each in others() if isinstance(each, Slot) and each.borrowed
        }
        for key in sorted(borrowers):
            self._evict(borrowers[key], gang)
        return sorted(
            each.info.uid for each in others() if isinstance(each, Pod) and is_draining(each)
        )

    @staticmethod
    def _borrowers(machine: Machine) -> list[Slot]:
        return [slot for slot in machine.slots.values() if slot.borrowed]

    @staticmethod
    def _draining(machine: Machine) -> list[str]:
        return sorted(uid for uid, pod in machine.pods.items() if is_draining(pod))

    def _cost(self, slot: Slot) -> tuple[object, ...]:
        lost = work_lost(self._state, self._state.gangs[slot.gang], self._draft.now_ms)
        return (not slot.extra, breaks_budget(self._state, [slot]), lost, slot.key)

    def _evict(self, slot: Slot, claimant: Gang) -> None:
        if slot.key not in self._state.slots:
            return
        if not slot.extra and (standby := self._state.members[slot.gang].standby):
            self._evicted_with_standby.append(
                (slot.gang, [standby[key] for key in sorted(standby)])
            )
        evict_borrower(self._draft, slot, claimant)

    def move_to_standby(self) -> None:
        """Evicted gangs that had cells on standby start again, which may evict others in turn."""
        draft, state = self._draft, self._state
        while self._evicted_with_standby:
            gang_id, standby = self._evicted_with_standby.pop(0)
            gang, pods = state.gangs[gang_id], state.members[gang_id].pods.values()
            if not self._standby_is_usable(gang, standby):
                continue
            own = [(event_slot(slot), member_in(state, slot)) for slot in standby]
            demand = Demand(gang, [member for _, member in own])
            elsewhere = cheaper_place(draft, demand, standby, spared=self._placed) or []
            borrowed = [(replace(pick.slot(), borrowed=True), pick.member) for pick in elsewhere]
            slots = self.clear(gang, borrowed or own, evicts=True)
            grace = max((pod.info.grace_seconds for pod in pods), default=0)
            until = draft.now_ms + (grace + state.config.settings.hold_seconds) * 1000
            tenure = Tenure.BURSTING if borrowed else Tenure.GUARANTEED
            draft.emit(GangPlaced(draft.now_ms, gang_id, slots, tenure, hold_until_ms=until))
            if borrowed:
                keep_standby(draft, gang, standby)

    def _standby_is_usable(self, gang: Gang, standby: list[Slot]) -> bool:
        if any(map(self._state.cells.is_lost, standby)):
            return False
        places = {(slot.set_name, slot.rank) for slot in standby}
        return places == {(s.name, n) for s in gang.spec.root.all_sets() for n in range(s.minimum)}


def _uses(machine: Machine, shape: PodShape, name: str) -> bool:
    volumes = (volume_name(each.driver, "") for each in shape.volumes)
    return any(each == name for each, _ in footprint(machine.shape_here(shape))) or name in volumes


def _lacking(machine: Machine, new_slots: list[NewSlot], blockers: list[str]) -> str:
    """A total that would be too high with the new pods on the node, once the blockers are gone."""
    others: Totals = dict(machine.load.present)
    for uid in blockers:
        add_to(others, machine.shape_here(machine.pods[uid].info.shape), -1)
    ours: Totals = {}
    for _, member in new_slots:
        shape = machine.shape_here(member.shape)
        add_to(ours, shape)
        for name, _ in clashes(shape, machine):
            if others.get(name, 0) > 0:
                return name
    allocatable = machine.info.allocatable if machine.info else {}
    over = (n for n in ours if n in allocatable and ours[n] + others.get(n, 0) > allocatable[n])
    if (name := next(over, "")) or not any(member.shape.volumes for _, member in new_slots):
        return name
    for _, member in new_slots:
        add_to(others, member.shape)
    used, limits = divisible(others, machine), capacity(machine)
    return next((name for name in divisible(ours, machine) if used[name] > limits[name]), "")
