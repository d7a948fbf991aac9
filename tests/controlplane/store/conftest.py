import pytest

from controlplane.store.database import Database
from controlplane.store.postgres import PostgresStore
from migrations.upgrade import upgrade


@pytest.fixture
async def database(database_url):
    database = Database(database_url)
    await upgrade(database)
    yield database
    await database.close()


@pytest.fixture
def postgres_store(database):
    return PostgresStore(database)
