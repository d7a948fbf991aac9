"""Which of a team's unbound cells can only land on damaged hardware.

Placement looks at real nodes, so it needs no binding in advance to go around damage. The owner
does, to see it. So doomed cells are bound in every view, and worked out anew as health changes.
"""

from controlplane.cells.chain import Root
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
            if not pool.spare[tier]:
                continue
            offers = [(offer[0], (tier, offer[-1])) for offer in pool.unowned.offers(tier)]
            offers.sort(key=lambda offer: (bool(offer[0]), offer[1] in shown))
            for _, cell in offers:
                if pool.spare[tier] and pool.chain.can_bind(cell):
                    pool.hold(cell, pool.spare[tier][0])
                    bound.append(pool.chain.roots[cell])
        return [root for root in bound if pool.unowned.counts(root.cell)[0]]
    finally:
        for root in reversed(bound):
            pool.release(root.cell)
