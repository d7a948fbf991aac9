"""The real API server, spoken to in raw JSON.

kubernetes-asyncio's generated calls and models cost more CPU than the rest of a pod's way through
the scheduler, so it supplies only the credentials.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from workers.kube.credentials import Credentials, load_credentials
from workers.kube.objects import Status
from workers.kube.protocol import JSON, NO_ANSWER, Kube, KubeError

REQUEST_SECONDS = 15.0  # above an admission webhook's default limit of 10
TOKEN_SECONDS = 60.0
TOKEN_RETRY_SECONDS = 1.0  # after a 401

_BROKEN = (aiohttp.ClientError, OSError)  # a TimeoutError is an OSError


@asynccontextmanager
async def connect(kubeconfig: str | None, address: str | None = None) -> AsyncIterator[Kube]:
    """Raises KubeConfigError. The server need not be up."""
    credentials = await load_credentials(kubeconfig, address)
    async with aiohttp.ClientSession(
        # Callers bound their own concurrency, so that watches and binds never queue for a socket.
        connector=aiohttp.TCPConnector(limit=0, ssl=credentials.tls),
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield HttpKube(session, credentials)


class HttpKube:
    def __init__(self, session: aiohttp.ClientSession, credentials: Credentials) -> None:
        self._session = session
        self._credentials = credentials
        self._headers = {"Accept": JSON, "Accept-Encoding": "identity", "User-Agent": "cellwright"}
        self._renew_at = float("-inf")
        self._renewing = asyncio.Lock()

    async def request(
        self, method: str, path: str, body: object = None, content_type: str = JSON
    ) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                async with await self._send(method, path, data, content_type) as response:
                    return await response.read()
        except _BROKEN as error:
            raise self._no_answer(error) from error

    async def watch(self, path: str) -> AsyncGenerator[list[bytes], None]:
        try:
            async with await self._send("GET", path, None, JSON) as response:
                yield []
                # Lines are split here because one can be longer than aiohttp allows.
                unfinished: list[bytes] = []
                async for chunk in response.content.iter_any():
                    unfinished.append(chunk)
                    if b"\n" in chunk:
                        *lines, rest = b"".join(unfinished).split(b"\n")
                        unfinished = [rest]
                        yield lines
        except _BROKEN as error:
            raise self._no_answer(error) from error

    async def _send(
        self, method: str, path: str, data: bytes | None, content_type: str
    ) -> aiohttp.ClientResponse:
        now = asyncio.get_running_loop().time()
        if now >= self._renew_at:
            await self._renew_token(now)
        response = await self._session.request(
            method,
            URL(self._credentials.host + path, encoded=True),
            data=data,
            headers={**self._headers, "Content-Type": content_type},
            allow_redirects=False,
            proxy=self._credentials.proxy,
            server_hostname=self._credentials.server_name,
        )
        if response.status < 300:
            return response
        if response.status == 401:
            self._renew_at = min(self._renew_at, now + TOKEN_RETRY_SECONDS)
        async with response:
            raise _refusal(response.status, await response.read(), response.headers)

    async def _renew_token(self, now: float) -> None:
        async with self._renewing:
            if now >= self._renew_at:
                if authorization := await self._credentials.authorization():
                    self._headers["Authorization"] = authorization
                self._renew_at = now + TOKEN_SECONDS

    def _no_answer(self, error: Exception) -> KubeError:
        cause = str(error) or type(error).__name__
        return KubeError(NO_ANSWER, f"no answer from {self._credentials.host}: {cause}")


def _refusal(status: int, body: bytes, headers: Any) -> KubeError:
    try:
        message = msgspec.json.decode(body, type=Status).message
    except msgspec.DecodeError:
        message = body[:200].decode(errors="replace").strip()
    retry_after = headers.get("Retry-After", "")
    return KubeError(status, message, float(retry_after) if retry_after.isdecimal() else 0.0)
