import pytest

from controlplane.store.archive.stored import StoredLog
from tests.support import sample_log


@pytest.fixture
async def log(database):
    """The sample history, with one snapshot."""
    snapshot_ms = sample_log.at(sample_log.SNAPSHOT_MINUTE)
    await sample_log.append(database, sample_log.sample_batches(), snapshot_ms)
    return StoredLog(database)
