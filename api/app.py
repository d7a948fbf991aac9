"""The HTTP application: its routes, and what every request passes through."""

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from api import status
from api.problems import RETRY_SOON, Problem, answer_with_problems
from api.services import SERVICES, Services


@web.middleware
async def require_state(request: web.Request, handler: Handler) -> web.StreamResponse:
    """An empty state would answer that a job does not exist."""
    needs_state = request.path.startswith("/v1/") and request.path != "/v1/status"
    if needs_state and not request.app[SERVICES].scheduler.has_state:
        raise Problem(503, "This replica has not read the log yet.", RETRY_SOON)
    return await handler(request)


ROUTE_TABLES: list[web.RouteTableDef] = [
    status.routes,
]

# Outermost first.
MIDDLEWARES: list[Middleware] = [
    answer_with_problems,
    require_state,
]


def create_app(services: Services) -> web.Application:
    app = web.Application(middlewares=MIDDLEWARES)
    app[SERVICES] = services
    for routes in ROUTE_TABLES:
        app.add_routes(routes)
    return app
