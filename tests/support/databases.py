"""One Postgres for the whole run, and an empty database for each test."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import asyncpg
import pytest

from cellwright.dev.postgres import local_postgres

IMAGE = "postgres:17"


def pytest_addoption(parser):
    parser.addoption(
        "--postgres",
        choices=["local", "container"],
        default="local",
        help="run Postgres as a local process, or in Docker through testcontainers",
    )


@pytest.fixture(scope="session")
def postgres(pytestconfig):
    """Has `url`, of the server's administrative database."""
    if pytestconfig.getoption("--postgres") == "local":
        with local_postgres() as server:
            yield server
    else:
        from testcontainers.postgres import PostgresContainer

        with PostgresContainer(IMAGE, driver=None) as container:
            yield SimpleNamespace(url=container.get_connection_url())


@pytest.fixture
def new_database(postgres):
    """Makes an empty database at each call, and returns its URL."""
    names = []

    def create():
        names.append(f"test_{secrets.token_hex(6)}")
        _execute(postgres.url, f"CREATE DATABASE {names[-1]}")
        return f"{postgres.url.rpartition('/')[0]}/{names[-1]}"

    yield create
    for name in names:
        _execute(postgres.url, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture
def database_url(new_database):
    return new_database()


def _execute(url, statement):
    async def execute():
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()

    # In a thread, since the caller may be inside the test's event loop.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, execute()).result()
