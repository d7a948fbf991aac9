"""The real API server, spoken to in raw JSON.

kubernetes-asyncio's generated calls and models cost more CPU than the rest of a pod's way through
the scheduler, so it supplies only the credentials.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

import msgspec

from workers.kube.credentials import Credentials, load_credentials
from workers.kube.objects import Status
from workers.kube.protocol import JSON, NO_ANSWER, Kube, KubeError
from workers.kube.transport import Connection, Pool

REQUEST_SECONDS = 15.0  # above an admission webhook's default limit of 10
TOKEN_SECONDS = 60.0
TOKEN_RETRY_SECONDS = 1.0  # after a 401

_PATH = re.compile(r"/[!-~]*")


@asynccontextmanager
async def connect(kubeconfig: str | None, address: str | None = None) -> AsyncIterator[Kube]:
    """Raises KubeConfigError. The server need not be up."""
    credentials = await load_credentials(kubeconfig, address)
    with closing(Pool(credentials)) as pool:
        yield HttpKube(pool, credentials)


class HttpKube:
    def __init__(self, pool: Pool, credentials: Credentials) -> None:
        self._pool = pool
        self._credentials = credentials
        server = urlsplit(credentials.host)
        self._path_prefix = server.path
        host = server.netloc.rpartition("@")[2]
        self._headers = f"Host: {host}\r\nAccept: {JSON}\r\nUser-Agent: cellwright\r\n"
        self._authorization = ""
        self._renew_at = float("-inf")
        self._renewing = asyncio.Lock()

    async def request(
        self, method: str, path: str, body: object = None, content_type: str = JSON
    ) -> bytes:
        data = b"" if body is None else msgspec.json.encode(body)
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                connection = await self._send(method, path, data, content_type)
                return await self._read_answer(connection)
        except OSError as error:  # a TimeoutError is one too
            raise self._no_answer(error) from error

    async def watch(self, path: str) -> AsyncGenerator[list[bytes], None]:
        try:
            connection = await self._send("GET", path, b"", JSON)
            if connection.status >= 300:
                await self._read_answer(connection)  # raises the refusal
            try:
                yield []
                unfinished: list[bytes] = []
                while chunk := await connection.read_some():
                    unfinished.append(chunk)
                    if b"\n" in chunk:
                        *lines, rest = b"".join(unfinished).split(b"\n")
                        unfinished = [rest]
                        yield lines
            except BaseException:
                connection.transport.abort()
                self._pool.drop_idle()  # if it went silent, so have they
                raise
            self._pool.give_back(connection)
        except OSError as error:
            raise self._no_answer(error) from error

    async def _send(self, method: str, path: str, data: bytes, content_type: str) -> Connection:
        """Gives the connection once the head of its answer has come."""
        if not _PATH.fullmatch(path):
            raise KubeError(400, f"{path[:200]!r} is not a path of the API")
        now = asyncio.get_running_loop().time()
        if now >= self._renew_at:
            await self._renew_token(now)
        head = (
            f"{method} {self._path_prefix}{path} HTTP/1.1\r\n{self._headers}{self._authorization}"
            f"Content-Type: {content_type}\r\nContent-Length: {len(data)}\r\n\r\n"
        )
        connection = await self._pool.take()
        try:
            connection.send(head.encode() + data)
            await connection.await_head()
        except BaseException:
            connection.transport.abort()
            raise
        if connection.status == 401:
            self._renew_at = min(self._renew_at, now + TOKEN_RETRY_SECONDS)
        return connection

    async def _read_answer(self, connection: Connection) -> bytes:
        try:
            body = await connection.read_all()
        except BaseException:
            connection.transport.abort()
            raise
        self._pool.give_back(connection)
        if connection.status >= 300:
            raise _refusal(connection, body)
        return body

    async def _renew_token(self, now: float) -> None:
        async with self._renewing:
            if now >= self._renew_at:
                if authorization := await self._credentials.authorization():
                    self._authorization = f"Authorization: {' '.join(authorization.split())}\r\n"
                self._renew_at = now + TOKEN_SECONDS

    def _no_answer(self, error: Exception) -> KubeError:
        cause = str(error) or type(error).__name__
        return KubeError(NO_ANSWER, f"no answer from {self._credentials.host}: {cause}")


def _refusal(connection: Connection, body: bytes) -> KubeError:
    try:
        message = msgspec.json.decode(body, type=Status).message
    except msgspec.DecodeError:
        message = body[:200].decode(errors="replace").strip()
    seconds = float(connection.retry_after) if connection.retry_after.isdigit() else 0.0
    return KubeError(connection.status, message, seconds)
