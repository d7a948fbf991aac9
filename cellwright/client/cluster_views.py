"""Virtual clusters, pools and nodes as lines for a terminal."""

from collections.abc import Iterator, Sequence

from cellwright.client.views import when
from cellwright.client.window_views import moment
from cellwright.reports.tables import exact, table
from cellwright_client.api import Json
from controlplane.wording.compute import cores, size
from controlplane.wording.phrases import count_of

_UNAVAILABLE = {
    "gpusBad": "bad or cordoned",
    "gpusInMaintenance": "in maintenance",
    "gpusShort": "without a node",
    "gpusForeign": "held outside Cellwright",
    "gpusStandby": "kept for its jobs that borrow",
}


def cluster_table(clusters: Sequence[Json]) -> Iterator[str]:
    figures = ("gpus", "gpusUsed", "gpusFree", "gpusBorrowed", "running", "waiting")
    return table(
        ("VIRTUAL CLUSTER", "GPUS", "USED", "FREE", "BORROWED", "RUNNING", "WAITING", "SKUS"),
        [
            (
                each["name"],
                *(exact(each[figure]) for figure in figures),
                ", ".join(_sku_shares([sku for sku in each["skus"] if sku["gpus"]])),
            )
            for each in clusters
        ],
    )


def _sku_shares(skus: Sequence[Json]) -> Iterator[str]:
    for sku in skus:
        notes = [f"{sku['gpusFree']:,} free"] if len(skus) > 1 and "gpusFree" in sku else []
        notes += [f"{sku[key]:,} {why}" for key, why in _UNAVAILABLE.items() if sku.get(key)]
        notes += sku.get("domains", ())
        yield f"{sku['gpus']:,} {sku['sku']}" + (f" ({', '.join(notes)})" if notes else "")


def shortage_lines(hardware: Sequence[Json]) -> Iterator[str]:
    for each in hardware:
        working, assigned = each["gpusWorking"], each["gpusAssigned"]
        if working < assigned:
            yield (
                f"{each['sku']}: {working:,} of the {count_of(assigned, 'assigned GPU')} can be "
                "used, so not every virtual cluster can have its whole share at once. "
                "`cellwright nodes` says why."
            )


def pool_table(pools: Sequence[Json]) -> Iterator[str]:
    figures = ("nodes", "nodesDown", "nodesLeftOut", "gpus", "gpusPromised", "gpusShort")
    if pools:
        yield ""
        yield from table(
            ("POOL", "NODES", "DOWN", "LEFT OUT", "GPUS", "PROMISED", "SHORT"),
            [(each["name"], *(each[figure] for figure in figures)) for each in pools],
        )


def compute_table(clusters: Sequence[Json]) -> Iterator[str]:
    """Nothing, unless some team is guaranteed CPU or memory."""
    shown = [
        resource
        for resource in ("cpu", "memory")
        if any(each.get(resource, {}).get("guaranteed") is not None for each in clusters)
    ]
    if shown:
        titles = (title for name in shown for title in (name.upper(), "USED", "BORROWED"))
        rows = [
            (each["name"], *(cell for name in shown for cell in _compute_cells(name, each[name])))
            for each in clusters
        ]
        yield ""
        yield from table(("WITHOUT GPUS", *titles), rows)


def _compute_cells(resource: str, use: Json) -> tuple[str, str, str]:
    def amount(key: str) -> str:
        return cores(round(use[key] * 1000)) if resource == "cpu" else size(use[key])

    is_short = (use["share"] or 0) > use["guaranteed"]
    guaranteed = amount("guaranteed") + (f" of {amount('share')}" if is_short else "")
    return guaranteed, amount("used"), amount("borrowed")


def node_table(nodes: Sequence[Json]) -> Iterator[str]:
    figures = ("gpus", "gpusUsed", "gpusBorrowed", "gpusFree", "gpusBad")
    return table(
        ("NODE", "STATE", "SKU", "GPUS", "USED", "BORROWED", "FREE", "BAD", "USED BY", "NOTE"),
        [
            (
                each["name"],
                each["state"],
                ", ".join(each["skus"]),
                *(exact(each[figure]) for figure in figures),
                ", ".join(each["virtualClusters"]),
                "; ".join(_node_notes(each)),
            )
            for each in nodes
        ],
    )


def _node_notes(node: Json) -> Iterator[str]:
    if planned := node.get("maintenance"):
        since = "" if node["state"] == "maintenance" else f"from {moment(planned['start'])} "
        yield f"maintenance {since}until {moment(planned['end'])}"
    if node["message"] not in ("in service", "in maintenance"):
        yield node["message"]
    if node["failures"]:
        yield count_of(node["failures"], "failure")
    if node["until"]:
        yield f"back {when(node['until'])}"
    if node["gpusStopping"]:
        yield f"{count_of(node['gpusStopping'], 'GPU')} held by pods that are stopping"
    if node["gpusForeign"]:
        yield f"{count_of(node['gpusForeign'], 'GPU')} held outside Cellwright"
    if shared := node.get("sharedGpus"):
        yield "shared: " + ", ".join(f"{gpu['used']} of GPU {gpu['index']}" for gpu in shared)
    if not (node["skus"] or node.get("poolProblem")):
        yield "not in the config"
