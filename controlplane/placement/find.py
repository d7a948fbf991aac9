"""Finds a demand's best place among its sources, or says what was in the way."""

from dataclasses import dataclass, field

from controlplane.cells.pools import Pool
from controlplane.fit.node import Misfit
from controlplane.fit.peers import Peers
from controlplane.placement.demand import Demand, Source
from controlplane.placement.locality import draw_together, lent_gpus
from controlplane.placement.plan import Pick, Terms
from controlplane.placement.search import Search
from controlplane.state import State

Placement = list[Pick]


@dataclass(slots=True)
class NoRoom:
    searched: bool = False  # the count of free GPUs did not rule it out
    gave_up: bool = False
    misfits: dict[str, Misfit] = field(default_factory=dict)  # by node


def find_place(
    state: State, demand: Demand, terms: Terms, sources: list[Source] | None = None
) -> Placement | NoRoom:
    state.cells.refresh()
    best: Placement | None = None
    failure = NoRoom()
    for source in demand.sources(state.cells, terms.borrow) if sources is None else sources:
        if not demand.may_fit(source):
            continue
        peers = _peers(state, demand, terms)
        concerned = any(map(peers.concerns, demand.members))
        search = Search(state, demand, source, terms, peers if concerned else None)
        picks = search.run()
        if picks is None and (concerned or _order_matters(demand, source)):
            picks = search.run(thorough=True)
        if picks is None:
            failure.searched = True
            failure.gave_up |= search.gave_up
            failure.misfits |= search.plan.misfits
            continue
        if len(picks) > 1 and not demand.beside:
            picks = draw_together(search, picks)
        if not lent_gpus(picks):
            return picks
        if best is None or lent_gpus(picks) < lent_gpus(best):
            best = picks
    return failure if best is None else best


def _peers(state: State, demand: Demand, terms: Terms) -> Peers:
    moving = demand.gang.id if demand.gang.run and not demand.beside else ""
    return Peers(state, ignoring_gang=moving, firm=not (terms.borrow or terms.gentle))


def _order_matters(demand: Demand, source: Source) -> bool:
    """Equal pods fill fixed units as well in any order. Choosing roots is another matter."""
    if len(demand.members) == 1:
        return False
    pools = (supply for supply in source.values() if isinstance(supply, Pool))
    return len(demand.needs) > 1 or any(any(pool.spare.values()) for pool in pools)
