"""The console's files. They hold no data, so they need no token."""

from functools import cache
from pathlib import Path

from aiohttp import web

routes = web.RouteTableDef()

_FOLDER = Path(__file__).with_name("static")
# The system's own table may call a module plain text, which a browser will not run.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@routes.get("/")
async def page(request: web.Request) -> web.Response:
    response = _serve("index.html")
    response.headers["Vary"] = "Accept"  # a caller who asks for JSON gets HiveD's list of paths
    return response


@routes.get("/console/{name:.+}")
async def asset(request: web.Request) -> web.Response:
    return _serve(request.match_info["name"])


def _serve(name: str) -> web.Response:
    if name not in _files():
        raise web.HTTPNotFound
    body, kind = _files()[name], _TYPES[Path(name).suffix]
    return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)


@cache
def _files() -> dict[str, bytes]:
    paths = (path for path in _FOLDER.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in paths}
