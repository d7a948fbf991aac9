"""Whatever stands on a node, as the rules between pods see it: a pod, or a slot in its stead."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from controlplane.cells.nodes import Machine, is_draining
from controlplane.fit.member import Member
from controlplane.records import Pod, Slot, SlotKey
from controlplane.shapes import NodeInfo, PeerTerm
from controlplane.state import State


class Occupant(NamedTuple):
    namespace: str
    labels: dict[str, str]
    node: NodeInfo
    anti_affinity: tuple[PeerTerm, ...] = ()
    holder: Slot | Pod | None = None  # None for a member that is only planned
    terminating: bool = False
    standby: bool = False  # it keeps its rivals out, but nothing runs there yet
    gives_way: bool = False  # to a guaranteed pod
    sole_claims: tuple[str, ...] = ()


def planned(member: Member, machine: Machine) -> Occupant:
    assert machine.info
    claims = member.shape.sole_claims if member.pod else ()
    return Occupant(member.namespace, member.labels, machine.info, sole_claims=claims)


class Occupants:
    """Lists that are made when first needed, since most searches need neither."""

    def __init__(self, state: State, ignoring: SlotKey | None, ignoring_gang: str) -> None:
        self._state = state
        self._ignoring = ignoring
        self._ignoring_gang = ignoring_gang
        self._set_labels: dict[str, dict[str, dict[str, str]]] = {}

    @cached_property
    def all(self) -> list[Occupant]:
        pods = (pod for machine in self._state.machines.values() for pod in machine.pods.values())
        return self._describe(self._state.slots, pods)

    @cached_property
    def repelling(self) -> list[Occupant]:
        machines = self._state.machines
        return self._describe(machines.repelling_slots, machines.repelling_pods.values())

    def _describe(self, slots: dict[SlotKey, Slot], pods: Iterable[Pod]) -> list[Occupant]:
        nodes = self._state.nodes
        found = [
            self._of_slot(slot, nodes[slot.node])
            for key, slot in slots.items()
            if slot.node in nodes and key != self._ignoring and slot.gang != self._ignoring_gang
        ]
        return found + [_of_pod(pod, nodes[pod.node]) for pod in pods if pod.node in nodes]

    def _of_slot(self, slot: Slot, node: NodeInfo) -> Occupant:
        if slot.pod:
            info = self._state.pods[slot.pod].info
            namespace, labels, terminating = info.namespace, info.labels, info.terminating
        else:
            spec = self._state.gangs[slot.gang].spec
            if slot.gang not in self._set_labels:
                self._set_labels[slot.gang] = {s.name: s.labels for s in spec.root.all_sets()}
            labels = self._set_labels[slot.gang].get(slot.set_name, {})
            namespace, terminating = spec.namespace, False
        return Occupant(
            namespace,
            labels,
            node,
            slot.shape.anti_affinity,
            slot,
            terminating=terminating,
            standby=slot.standby,
            gives_way=slot.borrowed,
            sole_claims=slot.shape.sole_claims if slot.pod else (),
        )


def _of_pod(pod: Pod, node: NodeInfo) -> Occupant:
    info = pod.info
    return Occupant(
        info.namespace,
        info.labels,
        node,
        info.shape.anti_affinity,
        pod,
        terminating=info.terminating or pod.eviction is not None,
        gives_way=is_draining(pod),
        sole_claims=info.shape.sole_claims,
    )
