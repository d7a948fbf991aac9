"""Probes, and where this replica stands."""

from dataclasses import replace

from aiohttp import web

from api.past import state_for
from api.problems import RETRY_SOON, Problem
from api.services import SERVICES, json_response

routes = web.RouteTableDef()


@routes.get("/healthz")
async def alive(request: web.Request) -> web.Response:
    """Looks at nothing else, since a restart cures no outage of Postgres or Kubernetes."""
    return web.Response(text="ok\n")


@routes.get("/readyz")
async def ready(request: web.Request) -> web.Response:
    if reason := request.app[SERVICES].scheduler.unready():
        raise Problem(503, f"Not ready: {reason}.", RETRY_SOON)
    return web.Response(text="ok\n")


@routes.get("/v1/status")
async def status(request: web.Request) -> web.Response:
    """With `?at=`, `seq` and `stateHash` are those of that moment."""
    now = request.app[SERVICES].scheduler.status()
    if request.query.get("at"):
        state = await state_for(request)
        now = replace(now, seq=state.seq, state_hash=state.hash())
    return json_response(
        {
            "replica": now.replica,
            "role": now.role,
            "leader": now.leader,
            "epoch": now.epoch,
            "seq": now.seq,
            "stateHash": now.state_hash,
        }
    )
