"""Which of a team's unbound cells can only land on damaged hardware.

Placement looks at real nodes, so it needs no binding in advance to go around damage. The owner
does, to see it. So doomed cells are bound in every view, and worked out anew as health changes.
"""

from collections.abc import Iterator

from controlplane.cells.chain import Cell, Root
from controlplane.cells.cluster import Cells
from controlplane.cells.pools import Pool
from controlplane.records import PoolKey


def doomed_cells(cells: Cells) -> dict[PoolKey, list[Root]]:
    cells.refresh()
    doomed: dict[PoolKey, list[Root]] = {}
    for key, pool in sorted(cells.pools.items()):
        if pool.unowned.has_damage and (roots := _doomed_in(pool, doomed)):
            doomed[key] = roots
    return doomed


def _doomed_in(pool: Pool, others: dict[PoolKey, list[Root]]) -> list[Root]:
    """Bind all that the team has left, as well as can be, and see which cells are damaged."""
    shown = {root.cell for key, roots in others.items() if key[1] == pool.key[1] for root in roots}
    bound: list[Root] = []
    try:
        for tier in reversed(pool.quota):
            candidates = _candidates(pool, tier, shown)
            while pool.spare[tier] and (cell := next(candidates, None)):
                if pool.chain.can_bind(cell):
                    pool.hold(cell, pool.spare[tier][0])
                    bound.append(pool.chain.roots[cell])
        return [root for root in bound if pool.unowned.counts(root.cell)[0]]
    finally:
        for root in reversed(bound):
            pool.release(root.cell)


def _candidates(pool: Pool, tier: int, shown: set[Cell]) -> Iterator[Cell]:
    """Best first, but a damaged cell that another team is shown already comes last."""
    last = []
    for lost, *_, index in pool.unowned.offers(tier):
        if lost and (tier, index) in shown:
            last.append((tier, index))
        else:
            yield (tier, index)
    yield from last
