"""HTTP/1.1 connections to one server, kept alive.

Requests are the largest part of a pod's CPU, and one costs more than twice as much through
aiohttp's client. This does only what the API server needs, on httptools' parser.
"""

import asyncio
import base64
from collections import deque
from typing import cast
from urllib.parse import unquote, urlsplit

import httptools

from workers.kube.credentials import Credentials

IDLE_SECONDS = 15.0  # well under the time after which servers and load balancers hang up


class Connection(asyncio.Protocol):
    """Carries one exchange at a time. Every failure is an OSError."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.status = 0  # until the answer's head has come
        self.retry_after = b""
        self.reusable = False
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._framed = False
        self._complete = False
        self._failure: OSError | None = None
        self._progress: asyncio.Future[None] | None = None

    def send(self, request: bytes) -> None:
        self.status, self.retry_after = 0, b""
        self.reusable = self._framed = self._complete = False
        self.transport.write(request)

    async def await_head(self) -> None:
        while not self.status:
            await self._await_progress()

    async def read_some(self) -> bytes:
        """The next part of the body, or nothing at its end."""
        while not (self._chunks or self._complete):
            await self._await_progress()
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    async def read_all(self) -> bytes:
        while not self._complete:
            await self._await_progress()
        return await self.read_some()

    async def _await_progress(self) -> None:
        if self._failure:
            raise self._failure
        self._progress = asyncio.get_running_loop().create_future()
        await self._progress

    def _wake(self) -> None:
        if self._progress and not self._progress.done():
            self._progress.set_result(None)

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            if self._complete:
                raise httptools.HttpParserError("it was not asked for")
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._failure = ConnectionError(f"the answer is not valid HTTP: {error}")
            self.reusable = False
            self.transport.abort()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        self.reusable = False
        if self.status and not (self._framed or error or self._failure):
            self._complete = True  # a body without a length ends with its connection
        self._failure = self._failure or ConnectionError(str(error or "the server hung up"))
        self._wake()

    # Called by the parser.

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"retry-after":
            self.retry_after = value
        elif name in (b"content-length", b"transfer-encoding"):
            self._framed = True

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self.status = status if status >= 200 else 0  # the real answer follows a 1xx

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)

    def on_message_complete(self) -> None:
        if self.status:
            self._complete = True
            self.reusable = self._parser.should_keep_alive()


class Pool:
    """Has no limit: callers bound their own concurrency, so a bind never queues for a socket."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._server = urlsplit(credentials.host)
        self._idle: deque[tuple[float, Connection]] = deque()  # oldest first
        self._closed = False

    async def take(self) -> Connection:
        stale_before = asyncio.get_running_loop().time() - IDLE_SECONDS
        while self._idle and self._idle[0][0] < stale_before:
            self._idle.popleft()[1].transport.abort()
        while self._idle:
            connection = self._idle.pop()[1]
            if connection.reusable:
                return connection
        return await self._open()

    def give_back(self, connection: Connection) -> None:
        """For a connection whose answer was read to its end. Any other must be aborted."""
        if connection.reusable and not self._closed:
            self._idle.append((asyncio.get_running_loop().time(), connection))
        else:
            connection.transport.abort()

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop()[1].transport.abort()

    def close(self) -> None:
        self._closed = True
        self.drop_idle()

    async def _open(self) -> Connection:
        loop, credentials = asyncio.get_running_loop(), self._credentials
        host, secure = self._server.hostname or "", self._server.scheme == "https"
        port = self._server.port or (443 if secure else 80)
        name = credentials.server_name or host
        if not credentials.proxy:
            tls = credentials.tls if secure else None
            _, connection = await loop.create_connection(
                Connection, host, port, ssl=tls, server_hostname=name if secure else None
            )
            return connection
        connection = Connection()
        transport = await _tunnel(credentials.proxy, f"[{host}]" if ":" in host else host, port)
        transport.set_protocol(connection)
        if secure:
            upgraded = await loop.start_tls(
                transport, connection, credentials.tls, server_hostname=name
            )
            transport = cast(asyncio.Transport, upgraded)
        connection.connection_made(transport)
        return connection


async def _tunnel(proxy_url: str, host: str, port: int) -> asyncio.Transport:
    """A way to the server through the kubeconfig's `proxy-url`."""
    proxy = urlsplit(proxy_url)
    secure = proxy.scheme == "https"
    head = f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n"
    if proxy.username:
        secret = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
        head += f"Proxy-Authorization: Basic {base64.b64encode(secret).decode()}\r\n"
    transport, connection = await asyncio.get_running_loop().create_connection(
        Connection, proxy.hostname or "", proxy.port or (443 if secure else 80), ssl=secure or None
    )
    try:
        connection.send(f"{head}\r\n".encode())
        await connection.await_head()
        if connection.status != 200:
            raise ConnectionError(f"the proxy answered with HTTP {connection.status}")
    except BaseException:
        transport.abort()
        raise
    return transport
