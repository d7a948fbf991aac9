"""Replacing the oldest events by one snapshot, while the replicas go on working."""

import asyncio

from sqlalchemy import text

from controlplane.history.moments import Moment, Seq
from controlplane.store import chain
from controlplane.store.archive.replay import replay_to
from controlplane.store.archive.source import ArchiveError, Extent, last_by, locate
from controlplane.store.archive.stored import StoredLog
from controlplane.store.model import StoredSnapshot
from controlplane.store.postgres import PostgresStore

# A follower that finds its next event gone must rebuild its state. This lets it read on first.
SETTLE_SECONDS = 1.0
_DELETE_AT_ONCE = 10_000
_STATEMENT_SECONDS = 120.0

# The head row is locked only for the instant of this statement, so appends hardly wait.
_MOVE_START = text("""
    UPDATE head SET pruned_seq = greatest(pruned_seq, :seq)
    WHERE EXISTS (SELECT FROM snapshots WHERE seq = :seq AND hash = :hash)
        AND EXISTS (SELECT FROM events WHERE seq = :seq AND hash = :hash)
    RETURNING 1
""")

_DELETE_EVENTS = text("""
    WITH gone AS (
        DELETE FROM events USING head
        WHERE events.seq <= least(head.pruned_seq, (SELECT min(seq) FROM events) + :count - 1)
            AND EXISTS (SELECT FROM snapshots WHERE seq = head.pruned_seq)
        RETURNING 1
    )
    SELECT count(*) FROM gone
""")

_DELETE_SNAPSHOTS = text("""
    DELETE FROM snapshots USING head WHERE snapshots.seq < head.pruned_seq
        AND EXISTS (SELECT FROM snapshots WHERE seq = head.pruned_seq)
""")


async def last_to_go(log: StoredLog, extent: Extent, before: Moment) -> int:
    """The last event that lies before a moment. It is `pruned_seq` if there is none left."""
    if not isinstance(before, Seq):
        return max(extent.pruned_seq, await last_by(log, extent, before.at_ms - 1))
    if before.seq > extent.end.seq + 1:
        await locate(log, extent, before)  # refuses, and says where the log ends
    return max(extent.pruned_seq, before.seq - 1)


async def prune(log: StoredLog, seq: int) -> int:
    """Delete the events up to `seq`, and count them. An interrupted run is finished by the next."""
    database = log.database
    if seq > (await log.extent()).pruned_seq:
        replay = await replay_to(log, seq)
        base = chain.pack_snapshot(replay.state, replay.position)
        chain.unpack_snapshot(base)  # nothing is deleted for a snapshot that does not open
        await _move_start(log, base)
    deleted = 0
    while True:
        rows = await database.execute(
            _DELETE_EVENTS, {"count": _DELETE_AT_ONCE}, _STATEMENT_SECONDS
        )
        if not rows[0][0]:
            break
        deleted += rows[0][0]
    await database.execute(_DELETE_SNAPSHOTS, timeout=_STATEMENT_SECONDS)
    return deleted


async def _move_start(log: StoredLog, base: StoredSnapshot) -> None:
    store = PostgresStore(log.database)
    await store.save_snapshot(base)
    if not await log.database.execute(_MOVE_START, base.position._asdict()):
        raise ArchiveError("the log changed meanwhile, so nothing was deleted; try again")
    head = await store.head()
    if head.leader and not head.lease_expired:
        await asyncio.sleep(SETTLE_SECONDS)
    # The leader clears away old snapshots, and may have begun to before this one was needed.
    if base.position.seq not in await log.snapshot_seqs():
        await store.save_snapshot(base)
