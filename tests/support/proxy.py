"""A TCP proxy on loopback that breaks the way networks do."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from cellwright.dev.workspace import HOST


class Proxy:
    """`port` leads to the target. A fault lasts until `restore`."""

    def __init__(self, target_host, target_port):
        self._target = (target_host, target_port)
        self._writers = set()
        self._refusing = False
        self._dropping_answers = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self.dropped_bytes = 0

    async def listen(self):
        self._server = await asyncio.start_server(self._serve, HOST, 0)
        self.port = self._server.sockets[0].getsockname()[1]

    def reroute(self, url):
        """The same URL, through the proxy."""
        parts = urlsplit(url)
        credentials, at, _ = parts.netloc.rpartition("@")
        return parts._replace(netloc=f"{credentials}{at}{HOST}:{self.port}").geturl()

    def retarget(self, port):
        """Lead new connections to another port, as a Service does when its pod has gone."""
        self._target = (self._target[0], port)

    def cut(self):
        """Break the open connections. New ones work."""
        for writer in self._writers:
            writer.transport.abort()

    def refuse(self):
        """Break the open connections, and each new one."""
        self._refusing = True
        self.cut()

    def stall(self):
        """Keep connections open, but hold back all that is sent either way."""
        self._flowing.clear()

    def drop_answers(self):
        """Deliver what clients send, and lose what the target answers."""
        self._dropping_answers = True

    def restore(self):
        if self._dropping_answers:
            self.cut()  # a stream with a hole in it cannot go on
        self._refusing = self._dropping_answers = False
        self._flowing.set()

    def close(self):
        self._server.close()
        self.refuse()
        self._flowing.set()

    async def _serve(self, from_client, to_client):
        writers = {to_client}
        try:
            with suppress(OSError, asyncio.CancelledError):
                from_target, to_target = await asyncio.open_connection(*self._target)
                writers.add(to_target)
                if not self._refusing:
                    self._writers |= writers
                    await asyncio.gather(
                        self._pump(from_client, to_target, answers=False),
                        self._pump(from_target, to_client, answers=True),
                    )
        finally:
            self._writers -= writers
            for writer in writers:
                writer.transport.abort()

    async def _pump(self, reader, writer, answers):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await self._flowing.wait()
                if answers and self._dropping_answers:
                    self.dropped_bytes += len(data)
                elif not writer.is_closing():
                    writer.write(data)
                    await writer.drain()
        await self._flowing.wait()
        writer.close()


@pytest.fixture
async def proxy():
    """Starts a proxy to a port on loopback, or to the host and port of a URL."""
    proxies = []

    async def start(target):
        parts = urlsplit(f"//{HOST}:{target}" if isinstance(target, int) else target)
        proxies.append(started := Proxy(parts.hostname, parts.port))
        await started.listen()
        return started

    yield start
    for started in proxies:
        started.close()
