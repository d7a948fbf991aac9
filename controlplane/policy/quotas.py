"""What admission, reservation and promotion mean under quotas, where a team owns only a count."""

from collections import Counter
from collections.abc import Iterable

from controlplane.cells.quotas import Quotas
from controlplane.gangs import GangSpec
from controlplane.placement.demand import Demand, declared, total_gpus
from controlplane.placement.fence import Fences
from controlplane.records import Gang, Slot
from controlplane.state import State


def over_quota(state: State, spec: GangSpec) -> str:
    """Why a gang's minimum is more than its team may ever hold, in words."""
    quotas = state.cells.quotas
    if quotas is None or spec.opportunistic or spec.team not in quotas.limits:
        return ""
    sets = list(spec.root.all_sets())
    members = [member for each in sets for member in declared(spec, each, range(each.minimum))]
    demand, why = Demand(Gang("", spec, 0, 0, 0), members), ""
    for source in demand.sources(state.cells, borrow=False):
        for supply, sizes in demand.tally(source).items():
            gpus, limit = total_gpus(sizes), quotas.limits[spec.team][supply.chain.name]
            if gpus > limit:
                why = f"needs {gpus} GPUs, which can never fit; {spec.team} has a quota of {limit}"
                break
        else:
            return ""
    return why


def gpus_by_chain(state: State, slots: Iterable[Slot]) -> Counter[str]:
    gpus: Counter[str] = Counter()
    for slot in slots:
        if host := state.cells.host_of(slot.node, slot.gpus):
            gpus[host.chain.name] += len(slot.gpus)
    return gpus


def within_quota(state: State, gang: Gang, slots: Iterable[Slot]) -> bool:
    quotas = state.cells.quotas
    return quotas is None or all(
        gpus <= quotas.left(gang.spec.team, chain)
        for chain, gpus in gpus_by_chain(state, slots).items()
    )


def quota_frees_ms(
    state: State, quotas: Quotas, team: str, fences: Fences, ends: list[tuple[int, list[Slot]]]
) -> int:
    """When the first holder has its count, if slots go at the times in `ends`. 0 if unknown."""
    starts = []
    for (_, chain, _), fence in fences.items():
        short, start = fence.gpus - quotas.left(team, chain), 0
        for end_ms, slots in sorted(ends, key=lambda end: end[0]):
            if short <= 0:
                break
            short, start = short - gpus_by_chain(state, slots)[chain], end_ms
        starts.append(start if short <= 0 else 0)
    return min(starts, default=0)
