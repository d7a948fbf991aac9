"""`/v1/nodes`: each node's use and health, and a failed one's return to service."""

from typing import Literal

from aiohttp import web
from pydantic import Field

from api.http import auth
from api.http.history import HISTORY, state_for
from api.http.inputs import read_query
from api.http.openapi import describe
from api.http.paging import PageQuery
from api.http.problems import Problem
from api.http.responses import model_response
from api.http.reviews import Access
from api.http.services import SERVICES
from api.schemas.nodes import NodeList, NodeMaintenance, NodeView, SharedGpuView
from controlplane.ingest.node_requests import RESTORE, restore_body
from controlplane.model.gpus import as_number
from controlplane.model.health import FailureKind, NodeHealth
from controlplane.state.state import State
from controlplane.store.model import Verdict
from controlplane.views.gpu_counts import GpuUse
from controlplane.views.node_details import node_message
from controlplane.views.node_rows import node_names, node_row
from controlplane.views.pools import pool_problem
from controlplane.wording.health import why_set_aside
from controlplane.wording.render import words
from controlplane.wording.times import rfc3339

routes = web.RouteTableDef()

_REASONS: dict[
    FailureKind | None, Literal["JobFailures", "KubeletRefusals", "Outages", "NodeCondition"]
] = {
    FailureKind.JOB: "JobFailures",
    FailureKind.REFUSAL: "KubeletRefusals",
    FailureKind.OUTAGE: "Outages",
    None: "NodeCondition",
}


class NodesQuery(PageQuery):
    failing: bool = Field(False, description="Only those that are set aside or failed of late.")


@routes.get("/v1/nodes")
@describe("List nodes by name", query=NodesQuery, answer=NodeList)
async def nodes(request: web.Request) -> web.Response:
    query, history = read_query(request, NodesQuery), request.app[HISTORY]
    await request.app[SERVICES].scheduler.refresh()
    state, pace, items = await state_for(request), history.pace_for(request), []
    names = _failing(state) if query.failing else node_names(state)
    start = query.cursor_number or 0
    end = start + query.limit
    with history.read_slot(request):
        for name in names[start:end]:
            items.append(_view(state, name))
            await pace()
    return model_response(NodeList(items=items, next=str(end) if end < len(names) else None))


def _failing(state: State) -> list[str]:
    return sorted(each.name for each in state.health.values() if _is_failing(each))


def _is_failing(health: NodeHealth) -> bool:
    return bool(health.set_aside or health.suspect or health.blamed)


@routes.post("/v1/nodes/{name}/restore")
@describe(
    "Put a node back in service, and forget its failures",
    answer=NodeView,
    errors=(403, 404, 409),
)
async def restore(request: web.Request) -> web.Response:
    name, scheduler = request.match_info["name"], request.app[SERVICES].scheduler
    await auth.require(request, Access("restore", "nodes", group=auth.GROUP))
    if request.query:
        raise Problem(400, "This route takes no query; there is no dry run of it.")
    await scheduler.refresh()
    if name not in scheduler.state.nodes and name not in scheduler.state.health:
        raise Problem(404, f"There is no node {name[:80]!r}.")
    aside = scheduler.state.health.get(name, NodeHealth(name)).set_aside
    if aside and aside.conditions:
        raise Problem(409, f"{name} stays set aside for as long as {why_set_aside(aside)}.")
    reply = await scheduler.submit(RESTORE, restore_body(name, auth.caller_of(request).user))
    if reply.verdict is Verdict.FAILED:
        raise RuntimeError(f"the leader failed: {reply.body}")
    await scheduler.refresh()
    return model_response(_view(scheduler.state, name))


def _view(state: State, name: str) -> NodeView:
    health, row = state.health.get(name, NodeHealth(name)), node_row(state, name)
    aside, gpus = health.set_aside, {use: as_number(row.counts.by_use[use]) for use in GpuUse}
    return NodeView(
        name=name,
        state=row.state,
        skus=row.skus,
        pool_problem=words(pool_problem(state, name)) or None,
        gpus=row.counts.gpus,
        gpus_used=gpus[GpuUse.USED],
        gpus_borrowed=gpus[GpuUse.BORROWED],
        gpus_stopping=gpus[GpuUse.STOPPING],
        gpus_in_maintenance=gpus[GpuUse.MAINTENANCE],
        gpus_bad=gpus[GpuUse.BAD],
        gpus_foreign=gpus[GpuUse.FOREIGN],
        gpus_free=gpus[GpuUse.FREE],
        shared_gpus=[
            SharedGpuView(index=gpu, used=as_number(used), virtual_cluster=team or None)
            for gpu, used, team in row.shared
        ],
        virtual_clusters=row.teams,
        failing=_is_failing(health),
        set_aside=aside is not None,
        reason=_REASONS[aside.cause] if aside else None,
        message=node_message(state, name, row.state),
        since=rfc3339(aside.since_ms) if aside else None,
        until=rfc3339(aside.until_ms) if aside and aside.until_ms else None,
        failures=health.blamed,
        maintenance=_maintenance(state, name),
    )


def _maintenance(state: State, name: str) -> NodeMaintenance | None:
    machine = state.machines.get(name)
    if machine is None or (downtime := machine.downtime) is None:
        return None
    start, end = rfc3339(downtime.start_ms), rfc3339(downtime.end_ms)
    return NodeMaintenance(window=downtime.window, start=start, end=end)
