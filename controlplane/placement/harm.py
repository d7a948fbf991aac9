"""What it costs to take GPUs from whoever has them."""

from collections.abc import Iterable

from controlplane.cells.chain import Cell, Chain
from controlplane.records import Gang, Slot
from controlplane.state import State


def work_lost(state: State, gang: Gang, now_ms: int) -> int:
    """In GPU-milliseconds. The start counts one, so that size decides among new gangs."""
    started = gang.run.started_ms if gang.run else None
    if started is None or is_stopping(state, gang):
        return 0
    return state.members[gang.id].gpus * (now_ms - started + 1)


def is_stopping(state: State, gang: Gang) -> bool:
    """Its pods are all on their way out, so waiting for it harms nobody."""
    seated = state.members[gang.id].seated
    if gang.spec.managed or not seated:  # a job would make its pods again
        return False
    return all(state.pods[uid].info.terminating for uid in seated)


def breaks_budget(state: State, slots: Iterable[Slot]) -> bool:
    return any(state.pods[slot.pod].info.protected for slot in slots if slot.pod)


def cost_to_reclaim(state: State, chain: Chain, cell: Cell, now_ms: int) -> tuple[bool, int]:
    span = chain.span(cell)
    gangs = {
        slot.gang
        for host in chain.hosts_in(cell)
        for slot in host.machine.slots.values()
        if slot.borrowed and not slot.extra and host.mask_of(slot.gpus) & span
    }
    return (
        any(breaks_budget(state, state.members[gang].seated.values()) for gang in gangs),
        sum(work_lost(state, state.gangs[gang], now_ms) for gang in gangs),
    )
