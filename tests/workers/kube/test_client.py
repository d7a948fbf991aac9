"""Credentials, proxies, and answers that a real API server cannot be made to give on cue."""

import asyncio
import json
import time
from contextlib import closing

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from cellwright.dev.workspace import HOST
from tests.support.waiting import eventually
from workers.kube import client as client_module
from workers.kube.cache import Cache, Kind
from workers.kube.client import connect
from workers.kube.objects import Object
from workers.kube.protocol import KubeConfigError, KubeError


@pytest.fixture(autouse=True)
def no_usual_credentials(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


async def test_throttling_is_obeyed_and_a_cut_off_line_is_dropped():
    calls = []

    def line(name):
        return json.dumps({"type": "ADDED", "object": {"metadata": meta(name)}})

    def meta(name):
        return {"name": name, "resourceVersion": name}

    async def nodes(request):
        calls.append((time.monotonic(), request.query.get("resourceVersion")))
        if len(calls) in (1, 3):
            return web.Response(status=429, headers={"Retry-After": "1"}, text="slow down")
        if len(calls) == 2:
            return web.json_response({"metadata": {"resourceVersion": "5"}, "items": []})
        return web.Response(text=f"{line('6')}\n{line('7')[:30]}")

    app = web.Application()
    app.router.add_get("/api/v1/nodes", nodes)
    async with TestServer(app) as server, connect(None, str(server.make_url(""))) as client:
        cache = Cache(client, Kind("/api/v1/nodes", Object))
        task = asyncio.create_task(cache.run())
        await eventually(lambda: len(calls) >= 5)
        task.cancel()
        await asyncio.wait([task])

    times, versions = zip(*calls[:5], strict=True)
    assert versions == (None, None, "5", "5", "6")
    assert min(times[1] - times[0], times[3] - times[2]) >= 0.99
    assert list(cache.objects) == [("", "6")]


async def test_a_rotated_token_file_is_read_again(kube, tmp_path, monkeypatch):
    monkeypatch.setattr(client_module, "TOKEN_RETRY_SECONDS", 0)
    token = tmp_path / "token"
    token.write_text("expired\n")
    config = yaml.safe_load(kube.kubeconfig.read_text())
    config["users"][0]["user"] = {"tokenFile": str(token)}
    (tmp_path / "config").write_text(yaml.safe_dump(config))

    async with connect(str(tmp_path / "config")) as client:
        with pytest.raises(KubeError, match="HTTP 401"):
            await client.request("GET", "/api/v1/nodes")
        token.write_text(kube.cluster.token + "\n")
        assert b"NodeList" in await client.request("GET", "/api/v1/nodes")


async def test_a_kubeconfigs_proxy_is_tunnelled_through(kube, tmp_path):
    asked = []

    async def pump(reader, writer):
        with closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        from_server, to_server = await asyncio.open_connection(HOST, kube.cluster.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(
            pump(reader, to_server), pump(from_server, writer), return_exceptions=True
        )

    with closing(await asyncio.start_server(tunnel, HOST, 0)) as proxy:
        config = yaml.safe_load(kube.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["proxy-url"] = address_of(proxy)
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        async with connect(str(tmp_path / "config")) as client:
            for _ in range(2):
                assert b"NodeList" in await client.request("GET", "/api/v1/nodes")
    (request,) = asked  # the connection was kept
    assert request.startswith(f"CONNECT {HOST}:{kube.cluster.port} ".encode())


def address_of(server):
    return f"http://{HOST}:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    ("answer", "body"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\n{}", b"{}"),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}", b"{}"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}", None),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n", None),
        (b"not HTTP at all", None),
        (b"", None),
    ],
)
async def test_only_a_whole_answer_counts(answer, body):
    async def respond(reader, writer):
        with closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(answer)

    with closing(await asyncio.start_server(respond, HOST, 0)) as server:
        async with connect(None, address_of(server)) as client:
            with pytest.raises(KubeError, match="is not a path"):
                await client.request("GET", "/api/a name\r\n")
            if body:
                assert await client.request("GET", "/api") == body
            else:
                with pytest.raises(KubeError, match="no answer"):
                    await client.request("GET", "/api")


@pytest.mark.parametrize(
    ("text", "address", "complaint"),
    [
        (None, None, "give --kubeconfig"),
        (None, "127.0.0.1:8080", "is not http"),
        (None, "http://127.0.0.1:port", "is not http"),
        ("", None, "cannot use the kubeconfig"),
        ("token: s3cret: [", None, "cannot use the kubeconfig"),
        ("current-context: gone\ncontexts: []", None, "cannot use the kubeconfig"),
    ],
)
async def test_unusable_credentials_are_named(tmp_path, text, address, complaint):
    path = tmp_path / "config"
    path.write_text(text or "")
    with pytest.raises(KubeConfigError, match=complaint) as refusal:
        async with connect(None if text is None else str(path), address):
            pass
    assert "s3cret" not in str(refusal.value)
