"""Who has each GPU and each cell, copied out of a state so that it can be drawn at leisure."""

from dataclasses import dataclass, field
from typing import NamedTuple

from controlplane.cells.chain import Cell, Host
from controlplane.cells.doomed import doomed_cells
from controlplane.config.addresses import VirtualRoot, virtual_roots
from controlplane.config.model import Config
from controlplane.gangs import GangSpec
from controlplane.records import PoolKey
from controlplane.state import State

FREE_PRIORITY = -2
BORROWED_PRIORITY = -1

RootName = tuple[PoolKey, int, int]  # its pool, its tier, and its number in both


class Tenancy(NamedTuple):
    """What one GPU is doing, in HiveD's words."""

    state: str = "Free"
    priority: int = FREE_PRIORITY
    team: str = ""


@dataclass(slots=True)
class ChainSurvey:
    tenancies: dict[int, Tenancy] = field(default_factory=dict)  # by leaf; free ones are absent
    bad: set[int] = field(default_factory=set)
    # Bound, or doomed to be. Two teams may be doomed to one cell, since either could get it.
    cells: dict[VirtualRoot, Cell] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Survey:
    config: Config
    chains: dict[str, ChainSurvey]


def hived_priority(spec: GangSpec) -> int:
    return BORROWED_PRIORITY if spec.opportunistic else spec.priority


def named_roots(config: Config) -> dict[RootName, VirtualRoot]:
    """Each team's cells, by the numbers that slots use for them."""
    named: dict[RootName, VirtualRoot] = {}
    counts: dict[tuple[PoolKey, int], int] = {}
    for name, team in config.teams.items():
        for root in virtual_roots(name, team):
            kind = ((name, root.chain, root.pinned.id if root.pinned else ""), root.tier)
            counts[kind] = counts.get(kind, -1) + 1
            named[*kind, counts[kind]] = root
    return named


def leaf_of(host: Host, gpu: int) -> int:
    """A GPU's index among its chain's leaves."""
    return host.index * host.chain.node_size + host.bits[gpu].bit_length() - 1


def survey(state: State) -> Survey:
    state.cells.refresh()
    named = named_roots(state.config)
    doomed = [root for roots in doomed_cells(state.cells).values() for root in roots]
    chains = {}
    for name, chain in state.cells.chains.items():
        found = chains[name] = ChainSurvey()
        for root in [*chain.roots.values(), *(root for root in doomed if root.pool[1] == name)]:
            found.cells[named[root.pool, root.cell[0], root.number]] = root.cell
        for host in chain.hosts:
            if host.bad:
                found.bad.update(leaf_of(host, gpu) for gpu in host.gpus_in(host.bad))
            for gpu, tenancy in _tenancies(state, host).items():
                if gpu in host.bits:
                    found.tenancies[leaf_of(host, gpu)] = tenancy
    return Survey(state.config, chains)


def _tenancies(state: State, host: Host) -> dict[int, Tenancy]:
    machine = host.machine
    claimed = machine.info.claimed_gpus if machine.info else ()
    found = dict.fromkeys(claimed, Tenancy("Used", BORROWED_PRIORITY))
    for pod in machine.pods.values():  # on their way out, or not ours
        team = state.gangs[pod.gang].spec.team if pod.gang else ""
        found.update(dict.fromkeys(pod.gpus, Tenancy("Used", BORROWED_PRIORITY, team)))
    for slot in sorted(machine.slots.values(), key=lambda slot: slot.standby):
        gang = state.gangs[slot.gang]
        priority = BORROWED_PRIORITY if slot.borrowed else gang.spec.priority
        waits = gang.run is None or gang.run.started_ms is None or bool(slot.blockers)
        for gpu in slot.gpus:
            if slot.standby:  # a borrower that runs there goes on showing
                found.setdefault(gpu, Tenancy("Reserved", priority, gang.spec.team))
            else:
                word = "Used" if not waits else "Reserving" if gpu in found else "Reserved"
                found[gpu] = Tenancy(word, priority, gang.spec.team)
    return found
