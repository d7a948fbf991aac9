"""Reads a `share`: so many nodes, GPUs and whole domains of each pool, and CPU and memory."""

from collections import Counter
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from controlplane.config.cell_types import MAX_GPUS
from controlplane.config.fields import ConfigField, Keys
from controlplane.config.problems import ConfigProblems, suggestion
from controlplane.model.config import ChainConfig, Grant, Share, Team
from controlplane.model.quantity import QuantityError, parse_resource

_GPUS = "gpus"
_MOST_SHOWN = 10


def parse_share(value: object, chains: Iterable[ChainConfig], path: str = "share") -> Share:
    """A share that came as JSON. Raises ConfigError."""
    problems = ConfigProblems()
    share = read_share(ConfigField(value, problems, key=path), chains)
    problems.raise_errors()
    return share


def read_share(
    field: ConfigField, chains: Iterable[ChainConfig], unread: Collection[str] = ()
) -> Share:
    """`unread` are the pools whose errors have been reported."""
    pools = {chain.name.lower(): chain for chain in chains if chain.pool}
    grants: list[Grant] = []
    amounts: dict[str, int | None] = {}
    seen: dict[str, str] = {}
    for key, entry in field.table().items():
        word = key.lower()
        if (first := seen.setdefault(word, key)) != key:
            entry.error(f"means the same as {first}")
        elif word in ("cpu", "memory"):
            amounts[word] = _amount(entry, word)
        elif word in pools:
            grants += _read_grants(entry, pools[word])
        elif key not in unread:
            entry.error(_unknown_pool(key, [chain.name for chain in pools.values()]))
    return Share(tuple(grants), amounts.get("cpu"), amounts.get("memory"))


def with_share(team: Team, share: Share) -> Team:
    amounts = {"cpu_millis": share.cpu_millis, "memory_bytes": share.memory_bytes}
    return replace(team, grants=team.grants + share.grants, **amounts)


def _unknown_pool(key: str, pools: list[str]) -> str:
    if not pools:
        return "unknown pool; cellwright.pools has none, so name cells by their type instead"
    if key.lower() in ("nodes", _GPUS):
        return f"say of which pool, as in {{{pools[0]}: {{{key}: 1}}}}"
    hint = suggestion(key, [*pools, "cpu", "memory"])
    return f"unknown pool{hint or '; there are: ' + ', '.join(pools[:_MOST_SHOWN])}"


def _amount(field: ConfigField, resource: str) -> int | None:
    value = field.value
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        if not field.absent:
            field.expected("a quantity, such as 200 or 1Ti")
        return None
    try:
        return parse_resource(resource, value)
    except QuantityError as error:
        field.error(str(error))
        return None


def share_key(chain: ChainConfig, tier: int) -> str:
    """How a share names a tier of a pool: `1-gpu`, `4-gpus`, `nodes` or `racks`."""
    if tier >= chain.node_tier:
        return chain.types[tier].removesuffix("s") + "s"
    return chain.types[tier] if tier else "1-gpu"


def _read_grants(field: ConfigField, chain: ChainConfig) -> list[Grant]:
    assert chain.pool
    tiers = {share_key(chain, tier): tier for tier in range(len(chain.types))}
    aliases = {name: share_key(chain, tier) for name, tier in chain.tiers.items() if tier}
    if not (field.absent or isinstance(field.value, dict)):
        field.expected("amounts, such as {nodes: 2, gpus: 4}")
        return []
    keys = Keys(_GPUS, *tiers, aliases=aliases | {"gpu": _GPUS})
    for key, entry in field.table().items():
        if key.lower() not in keys.by_spelling:
            known = [name for name, tier in tiers.items() if tier >= chain.node_tier]
            hint = suggestion(key, keys.names) or f"; it has {', '.join([_GPUS, *known])}"
            entry.error(f"the pool has no such part or domain{hint}")
            return []
    stated = {key: each.integer(most=MAX_GPUS) or 0 for key, each in field.section(keys).items()}
    counts, gpus = Counter({tier: stated[key] for key, tier in tiers.items()}), stated[_GPUS]
    for tier in reversed(range(chain.node_tier + 1)):
        whole, gpus = divmod(gpus, chain.sizes[tier])
        counts[tier] += whole
    if sum(count * chain.sizes[tier] for tier, count in counts.items()) > MAX_GPUS:
        field.error(f"this is past the limit of {MAX_GPUS:,} GPUs")
        return []
    return [Grant(chain.name, tier, n) for tier, n in sorted(counts.items(), reverse=True) if n]
