"""How each team's share is spent: used, lent or bad."""

from collections import Counter
from collections.abc import Iterator, Mapping

from controlplane.cells.doomed import doomed_cells
from controlplane.config.shares import gpus_by_team
from controlplane.policy import queue
from controlplane.policy.explain import largest_start
from controlplane.record import Record
from controlplane.state import State
from controlplane.views.gpu_map import Look, Use


class TeamShare(Record, frozen=True):
    name: str
    assigned: int
    used: int
    lent: int
    bad: int
    borrowed: int  # by it, on top of its share
    waiting: int
    largest: tuple[int, int]  # the pods, and the GPUs in each


def team_shares(state: State, counts: Mapping[str, Counter[Look]]) -> Iterator[TeamShare]:
    """`counts` are a GpuMap's. The state may change between one team and the next."""
    assigned = gpus_by_team(state.config)
    own: Counter[tuple[str, Use]] = Counter()
    for chain, looks in counts.items():
        for look, gpus in looks.items():
            is_taken = look.use is Use.OTHER and look.team == look.owner
            own[look.owner, Use.USED if is_taken else look.use] += gpus
        shares = Counter({team: by_chain[chain] for team, by_chain in assigned.items()})
        for team, gpus in _lent_unbound(looks, shares).items():
            own[team, Use.BORROWED] += gpus
    doomed = _doomed_gpus(state)
    for team, by_chain in assigned.items():
        share, used = by_chain.total(), own[team, Use.USED]
        bad = own[team, Use.BAD] + doomed[team]
        yield TeamShare(
            name=team,
            assigned=share,
            used=used,
            lent=max(0, min(own[team, Use.BORROWED], share - used - bad)),
            bad=bad,
            borrowed=state.rosters[team].borrowed_gpus if team in state.rosters else 0,
            waiting=queue.length(state, team),
            largest=largest_start(state, team),
        )


def _doomed_gpus(state: State) -> Counter[str]:
    """The bad GPUs that each team could not avoid, even if no other team asked for more."""
    doomed: Counter[str] = Counter()
    for (team, name, _), roots in doomed_cells(state.cells).items():
        chain = state.cells.chains[name]
        for root in roots:
            span = chain.span(root.cell)
            doomed[team] += sum((h.bad & span).bit_count() for h in chain.hosts_in(root.cell))
    return doomed


def _lent_unbound(looks: Counter[Look], shares: Counter[str]) -> Counter[str]:
    """Who lends the hardware of one chain that is bound to nobody.

    A loan is charged to GPUs that no team is assigned, then to the other teams in proportion to
    their idle cells, and last to the borrower's own.
    """
    idle, loans = shares.copy(), Counter[str]()
    for look, gpus in looks.items():
        if look.owner:
            idle[look.owner] -= gpus
        elif look.use is Use.BORROWED:
            loans[look.team] += gpus
    healthy = sum(gpus for look, gpus in looks.items() if not look.owner and look.use != Use.BAD)
    unassigned = max(0, healthy - idle.total())
    lent: Counter[str] = Counter()
    for borrower, gpus in sorted(loans.items()):
        from_nobody = min(gpus, unassigned)
        unassigned, gpus = unassigned - from_nobody, gpus - from_nobody
        others = {team: room for team, room in (idle - lent).items() if team != borrower}
        left = sum(others.values())
        for team, room in others.items():
            part = min(room, gpus * room // left)
            lent[team] += part
            gpus, left = gpus - part, left - room
        lent[borrower] += gpus
    return lent
