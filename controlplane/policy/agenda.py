"""What needs another look, worked out from what changed. Nothing here is part of the state."""

import heapq
from collections import Counter, OrderedDict
from enum import IntEnum

from controlplane.draft import Draft
from controlplane.records import Gang, Pod, Slot
from controlplane.state import State

Timer = tuple[str, str]  # "gang", "team", "pod" or "jobs", and which


class Need(IntEnum):
    """The changes that could help, beyond those in a gang's own team and in hardware."""

    NOTHING_ELSE = 0
    ROOM = 1  # anything freed, by anyone
    ANYTHING = 2  # a pod that arrives can satisfy an affinity


class Agenda:
    def __init__(self) -> None:
        self.gangs: OrderedDict[str, None] = OrderedDict()  # sets, first in and first out
        self.teams: OrderedDict[str, None] = OrderedDict()
        self.pods: dict[str, None] = {}
        self.loans_due = False
        self.config_changed = False
        self.hardware_changed = False
        self.short_handed: dict[str, dict[str, None]] = {}  # by team: placed gangs that lack slots
        self.blocked: dict[str, dict[str, None]] = {}  # by blocker: the gangs that wait for it
        self._team_epochs: Counter[str] = Counter()
        self._epochs = dict.fromkeys(Need, 0)
        self._watching: dict[Need, dict[str, None]] = {need: {} for need in Need}
        self._timers: dict[Timer, int] = {}
        self._heap: list[tuple[int, Timer]] = []

    def stamp(self, team: str, need: Need) -> tuple[int, int]:
        """Changes when a refusal of this kind may no longer hold."""
        return (self._team_epochs[team], self._epochs[need])

    def watch(self, team: str, need: Need) -> None:
        self._watching[need][team] = None

    def wake_team(self, team: str) -> None:
        self._team_epochs[team] += 1
        self._revisit(team)

    def _revisit(self, team: str) -> None:
        self.teams[team] = None
        self.gangs.update(self.short_handed.pop(team, {}))

    def _wake(self, change: Need) -> None:
        for need in self._epochs:
            if need >= change:
                self._epochs[need] += 1
                for team in self._watching[need]:
                    self._revisit(team)
                self._watching[need].clear()
        self.loans_due = True

    def set_timer(self, timer: Timer, at_ms: int | None, sooner_only: bool = False) -> None:
        known = self._timers.get(timer)
        if known == at_ms or (sooner_only and known is not None and (at_ms or known) >= known):
            return
        if at_ms is None:
            del self._timers[timer]
            return
        self._timers[timer] = at_ms
        heapq.heappush(self._heap, (at_ms, timer))
        if len(self._heap) > 2 * len(self._timers) + 64:
            self._heap = sorted((at, each) for each, at in self._timers.items())

    @property
    def next_timer_ms(self) -> int | None:
        while self._heap and self._timers.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def ring(self, now_ms: int) -> None:
        while (at_ms := self.next_timer_ms) is not None and at_ms <= now_ms:
            _, timer = heapq.heappop(self._heap)
            del self._timers[timer]
            kind, name = timer
            if kind == "team":
                self.wake_team(name)
            elif kind != "jobs":  # every round looks at those
                (self.gangs if kind == "gang" else self.pods)[name] = None

    def note(self, draft: Draft) -> None:
        state = draft.state
        freed = arrived = hardware = False
        for table, key, old in draft.unread_changes():
            if table is state.slots:
                freed |= self._note_slot(state, old, state.slots.get(key))
                arrived = True
            elif table is state.pods:
                new = state.pods.get(key)
                freed |= self._note_pod(state, key, old, new)
                arrived |= bool(new and new.info.node)
                hardware |= _was_fixed_on_gpus(state, old, new)
            elif table is state.gangs:
                self._note_gang(key, old, state.gangs.get(key))
            elif table is state.nodes:
                self._note_node(state, key)
                hardware = True
            elif table is state.configs:
                self.config_changed = hardware = True
            elif table is state.namespaces:
                arrived = True
        self.hardware_changed |= hardware
        if hardware or freed or arrived:
            self._wake(Need.NOTHING_ELSE if hardware else Need.ROOM if freed else Need.ANYTHING)

    def _note_slot(self, state: State, old: Slot | None, new: Slot | None) -> bool:
        slot = old or new
        if slot is None:
            return False
        if not (old and new) or old.pod != new.pod or old.shape != new.shape:
            self.gangs[slot.gang] = None
        if old is None:
            return False
        moved = new is None or (old.node, old.gpus, old.borrowed) != (
            new.node,
            new.gpus,
            new.borrowed,
        )
        if moved and (gang := state.gangs.get(old.gang)):
            self.wake_team(gang.spec.team)
        return moved or (new is not None and old.shape != new.shape)

    def _note_pod(self, state: State, uid: str, old: Pod | None, new: Pod | None) -> bool:
        runs = new and new.info.node and not new.info.terminating and state.slot_of(new)
        just_bound = runs and old and new and old.gang == new.gang
        for pod in (old, new):
            if pod and pod.gang and not just_bound:
                self.gangs[pod.gang] = None
        if (old and old.eviction) or (new and new.eviction):
            self.pods[uid] = None
        if old and old.eviction and old.node and (new is None or new.eviction != old.eviction):
            self._note_node(state, old.node)
        if old and (new is None or new.eviction != old.eviction):
            # By anti-affinity, a pod can block gangs on other nodes than its own.
            self.gangs.update(self.blocked.pop(uid, {}))
        if not (old and old.node):
            return False
        return new is None or (old.info.shape, old.info.labels) != (new.info.shape, new.info.labels)

    def _note_node(self, state: State, name: str) -> None:
        machine = state.machines.get(name)
        for gang_id in sorted({slot.gang for slot in machine.slots.values()} if machine else ()):
            self.gangs[gang_id] = None

    def _note_gang(self, gang_id: str, old: Gang | None, new: Gang | None) -> None:
        if old and new and _only_the_wait_changed(old, new):
            return
        self.gangs[gang_id] = None
        if old and (old.run or old.reservation):
            self.wake_team(old.spec.team)


def _only_the_wait_changed(old: Gang, new: Gang) -> bool:
    return (
        old.spec is new.spec
        and old.run is new.run
        and (old.reservation is new.reservation or old.reservation is None)
        and (old.order, old.overdue, old.suspended) == (new.order, new.overdue, new.suspended)
        and old.queued == new.queued
    )


def _was_fixed_on_gpus(state: State, old: Pod | None, new: Pod | None) -> bool:
    """A pod that we could not move kept its GPUs from their owner, as damage does."""
    if old is None or not old.gpus or (new is not None and new.gpus == old.gpus):
        return False
    machine = state.machines.get(old.node)
    hosts = state.cells.hosts.get(machine.name, ()) if machine else ()
    if old.eviction:
        return old.eviction.stuck
    return bool(hosts) and not old.gang
