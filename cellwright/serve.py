"""Wires one replica together: config file, Postgres, Kubernetes, the loops and the API."""

import asyncio
import contextlib
import gc
import logging
import os
import secrets
import signal
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import click
import uvloop
from aiohttp import web

from api.app import create_app
from api.extender import BIND_REQUEST, Network, add_extender
from api.services import Services
from cellwright import logs
from cellwright.commands.common import AddressType
from controlplane.config.problems import ConfigError
from controlplane.config.reader import ConfigFile, read_config_file
from controlplane.store.database import AccessRefused, Database, SchemaMissing
from controlplane.store.model import StoreUnavailable
from controlplane.store.postgres import PostgresStore, Projection
from migrations.upgrade import upgrade
from workers.clock import SystemClock
from workers.extender import HeadStart, is_handed_over
from workers.kube.client import connect
from workers.kube.protocol import Kube, KubeConfigError
from workers.rounds import Handler
from workers.scheduler import Scheduler
from workers.watchers.names import DEFAULT_SCHEDULER_NAMES

log = logging.getLogger(__name__)

# What the leader does with each kind of request, and the tables that follow the log.
HANDLERS: dict[str, Handler] = {}
PROJECTIONS: list[Projection] = []

DEFAULT_LISTEN = ":9096"
DRAIN_SECONDS = 2.0
DATABASE_RETRY_SECONDS = 0.5
# A restore creates the tables itself, and would fail if we got there first.
EMPTY_DATABASE_SECONDS = 10


class ServeError(Exception):
    """The replica cannot start, for a reason that its operator can mend."""


@dataclass(frozen=True, slots=True)
class ServeOptions:
    config: Path
    database_url: str
    kubeconfig: str | None = None
    listen: tuple[str, int] | None = None
    auth: str = "kubernetes"
    scheduler_names: tuple[str, ...] = ()
    extender: bool = False
    extender_callers: tuple[Network, ...] = ()

    def __repr__(self) -> str:
        return "ServeOptions(...)"  # the URL may hold a password


@dataclass(frozen=True, slots=True)
class Server:
    url: str
    scheduler: Scheduler
    loops: asyncio.Task[None]  # ends only if something is badly wrong

    async def ready(self) -> None:
        while self.scheduler.unready():
            if self.loops.done():
                self.loops.result()
            await asyncio.sleep(0.02)


def run(options: ServeOptions) -> None:
    """Serve until SIGTERM or SIGINT, as a process of its own."""
    # The state is millions of long-lived objects with hardly a cycle among them. At Python's
    # default pace, the collector would walk them all again and again, and stall the lease.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    gc.enable()
    uvloop.run(_serve_until_signal(options))


async def _serve_until_signal(options: ServeOptions) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(options) as server:
        server.loops.add_done_callback(lambda _: stop.set())
        await stop.wait()
        log.info("shutting down")


@contextlib.asynccontextmanager
async def serving(options: ServeOptions) -> AsyncIterator[Server]:
    """Listen at once. The replica becomes ready when Postgres and Kubernetes have answered."""
    content, file = _read_config(options.config)
    try:
        database = Database(options.database_url)
    except ValueError as error:
        raise ServeError(str(error)) from None
    store = PostgresStore(database, PROJECTIONS)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(database.close)
        kube = await _connect_to_kubernetes(stack, options, file)
        name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        names = options.scheduler_names or DEFAULT_SCHEDULER_NAMES
        head_start = HeadStart()
        handlers = {**HANDLERS, BIND_REQUEST: head_start.end}
        scheduler = Scheduler(name, file.config, store, kube, SystemClock(), names, handlers)
        logs.show_seq(lambda: scheduler.state.seq)
        stack.callback(logs.show_seq, None)

        app = create_app(Services(scheduler, store, kube, options.auth))
        if options.extender:
            add_extender(app, options.extender_callers)
            scheduler.watchers.pod_feed.also_ours = is_handed_over
            scheduler.bind_steps.append(head_start.wait)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=DRAIN_SECONDS / 2)
        await runner.setup()
        url = await _listen(runner, options.listen or _configured_address(file))
        log.info("listening on %s", url, extra={"replica": name})

        loops = asyncio.create_task(_run_loops(scheduler, store, options.config, content))
        # Undone from the bottom up: the lease goes first, and writes under way still finish.
        stack.push_async_callback(_stop, loops)
        stack.push_async_callback(runner.cleanup)
        stack.push_async_callback(scheduler.retire)
        yield Server(url, scheduler, loops)


def _read_config(path: Path) -> tuple[bytes, ConfigFile]:
    try:
        content = path.read_bytes()
        file = read_config_file(content)
    except OSError as error:
        raise ServeError(f"cannot read the config {path}: {error.strerror}") from None
    except ConfigError as error:
        raise ServeError(f"{path}: {error}") from None
    for warning in file.warnings:
        log.warning("config: %s: %s", warning.path, warning.message)
    return content, file


async def _connect_to_kubernetes(
    stack: contextlib.AsyncExitStack, options: ServeOptions, file: ConfigFile
) -> Kube:
    kubeconfig, address = options.kubeconfig, None
    if not kubeconfig:
        kubeconfig = file.connection.kube_config_file_path
        address = file.connection.kube_api_server_address
        if address is None:
            address = os.environ.get("KUBE_APISERVER_ADDRESS")
    try:
        return await stack.enter_async_context(connect(kubeconfig, address))
    except KubeConfigError as error:
        raise ServeError(str(error)) from None


def _configured_address(file: ConfigFile) -> tuple[str, int]:
    try:
        return AddressType()(file.connection.web_server_address or DEFAULT_LISTEN)
    except click.BadParameter as error:
        raise ServeError(f"webServerAddress: {error.message}") from None


async def _listen(runner: web.AppRunner, address: tuple[str, int]) -> str:
    host, port = address
    shown = f"[{host}]" if ":" in host else host
    try:
        # None is every interface, of IPv6 too.
        everywhere = host == "0.0.0.0" and port != 0
        await web.TCPSite(runner, None if everywhere else host, port, backlog=1024).start()
    except OSError as error:
        await runner.cleanup()
        cause = os.strerror(error.errno) if (error.errno or 0) > 0 else error.strerror
        raise ServeError(f"cannot listen on {shown}:{port}: {cause}") from None
    return f"http://{shown}:{runner.addresses[0][1]}"


async def _run_loops(
    scheduler: Scheduler, store: PostgresStore, config: Path, content: bytes
) -> None:
    await _migrate(store.database)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(scheduler.run())
        tasks.create_task(_migrate_if_emptied(store))
        tasks.create_task(
            scheduler.config_loader.watch(lambda: asyncio.to_thread(config.read_bytes), content)
        )


async def _migrate(database: Database) -> None:
    reported = ""
    while True:
        try:
            return await upgrade(database)
        except AccessRefused as error:
            raise ServeError(str(error)) from None
        except StoreUnavailable as error:
            if str(error) != reported:
                reported = str(error)
                log.warning("waiting for the database: %s", error)
        await asyncio.sleep(DATABASE_RETRY_SECONDS)


async def _migrate_if_emptied(store: PostgresStore) -> None:
    """Start afresh on a database that was replaced by an empty one."""
    empty_seconds = 0
    while True:
        await asyncio.sleep(1)
        with contextlib.suppress(StoreUnavailable):
            try:
                await store.head()
                empty_seconds = 0
            except SchemaMissing:
                empty_seconds += 1
            if empty_seconds >= EMPTY_DATABASE_SECONDS:
                await upgrade(store.database)


async def _stop(loops: asyncio.Task[None]) -> None:
    loops.cancel()
    await asyncio.wait([loops], timeout=DRAIN_SECONDS)
    if loops.done() and not loops.cancelled():
        loops.result()
