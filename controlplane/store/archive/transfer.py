"""Writing a database's log to a file, and filling an empty database from one."""

import itertools
from collections.abc import Iterator
from typing import IO

import asyncpg
import msgspec

from controlplane.store import chain, tables
from controlplane.store.archive import lines
from controlplane.store.archive.exported import ExportedLog
from controlplane.store.archive.replay import start_before
from controlplane.store.archive.source import ArchiveError, read_after
from controlplane.store.archive.stored import StoredLog
from controlplane.store.database import Database, SchemaMissing
from controlplane.store.model import Entry, Position
from controlplane.store.postgres import PostgresStore

_AT_ONCE = 2_000
# Only a request whose key could be used again is worth keeping.
_WORTH_KEEPING = {"requests": "key <> '' AND verdict = 'accepted'"}


def _side_tables() -> list[str]:
    log_tables = (tables.head, tables.events, tables.snapshots)
    return [str(table.name) for table in tables.metadata.sorted_tables if table not in log_tables]


async def export_log(database: Database, output: IO[bytes], now_ms: int) -> lines.Header:
    """Write the log as it is at the start. The replicas may go on appending."""
    header, rows = await _export_head_and_rows(database, output, now_ms)
    log, position = StoredLog(database), Position()
    snapshot_seqs = set(await log.snapshot_seqs())
    if header.pruned_seq:
        base = await log.snapshot(header.pruned_seq)
        if base is None or base.position.seq != header.pruned_seq:
            raise ArchiveError("the snapshot at which the log starts is gone; is a prune running?")
        _write(output, lines.part_line(lines.SnapshotPart.of(base)))
        position = base.position
    while position.seq < header.seq:
        for entry in await read_after(log, position.seq, header.seq, _AT_ONCE):
            chain.check_link(position, entry)
            _write(output, lines.event_line(entry))
            position = entry.position
            stored = await log.snapshot(entry.seq) if entry.seq in snapshot_seqs else None
            if stored and stored.position == position:
                _write(output, lines.part_line(lines.SnapshotPart.of(stored)))
    if position.hash != header.hash:
        raise chain.BrokenChain(position.seq, "is not the one that the head of the log names")
    _write(output, lines.part_line(lines.End(rows)))
    return header


def _write(output: IO[bytes], line: bytes) -> None:
    try:
        output.write(line)
    except OSError as error:  # inside a session, it would be taken for Postgres's
        raise ArchiveError(f"cannot write the export: {error.strerror}") from None


async def _export_head_and_rows(
    database: Database, output: IO[bytes], now_ms: int
) -> tuple[lines.Header, int]:
    """These change, so they are read at one instant. Events never do, and need no transaction."""
    rows = 0
    async with (
        database.session() as session,
        session.transaction(isolation="repeatable_read", readonly=True),
    ):
        head = await session.fetchrow("SELECT pruned_seq, seq, hash, epoch FROM head")
        header = lines.Header(lines.FILE_FORMAT, now_ms, *head)
        _write(output, lines.part_line(header))
        for table in _side_tables():
            if not await session.fetchval("SELECT to_regclass($1)::text", table):
                continue  # the database has not been migrated that far
            condition = _WORTH_KEEPING.get(table, "true")
            query = f"SELECT row_to_json(t)::text FROM {table} t WHERE {condition}"
            async for (row,) in session.cursor(query, prefetch=_AT_ONCE):
                _write(output, lines.part_line(lines.RowPart(table, msgspec.Raw(row))))
                rows += 1
    return header, rows


async def check_importable(database: Database, log: ExportedLog) -> None:
    """Refuse, before anything is written, what would give a database that no server can read."""
    try:
        head = await PostgresStore(database).head()
    except SchemaMissing:
        pass
    else:
        _require_empty(database, head.position.seq, bool(head.leader) and not head.lease_expired)
    if unknown := {part.table for part in log.rows()} - set(_side_tables()):
        raise ArchiveError(f"the file is from a later release: it has the table {min(unknown)}")
    replay = await start_before(log, log.header.pruned_seq)
    await replay.advance(log.header.seq)


async def import_log(database: Database, log: ExportedLog) -> None:
    """Fill a migrated, empty database in one transaction."""
    header = log.header
    async with database.session() as session, session.transaction():
        seq, in_use = await session.fetchrow(
            "SELECT seq, leader <> '' AND lease_ends > clock_timestamp() FROM head FOR UPDATE"
        )
        _require_empty(database, seq, in_use)
        await _import_events(session, log)
        for seq in await log.snapshot_seqs():
            stored = await log.snapshot(seq)
            assert stored
            part = lines.SnapshotPart.of(stored)
            await session.copy_records_to_table(
                "snapshots", records=[msgspec.structs.astuple(part)], columns=part.__struct_fields__
            )
        for table, rows in _row_batches(log):
            fill = f"SELECT * FROM json_populate_recordset(NULL::{table}, $1::text::json)"
            await session.execute(f"INSERT INTO {table} {fill}", rows)
        await session.execute(
            "UPDATE head SET seq = $1, hash = $2, pruned_seq = $3, epoch = greatest(epoch, $4)",
            *(header.seq, header.hash, header.pruned_seq, header.epoch),
        )


async def _import_events(session: asyncpg.Connection, log: ExportedLog) -> None:
    seq = log.header.pruned_seq
    while seq < log.header.seq:
        entries = await read_after(log, seq, log.header.seq, _AT_ONCE)
        await session.copy_records_to_table("events", records=entries, columns=Entry._fields)
        seq = entries[-1].seq


def _row_batches(log: ExportedLog) -> Iterator[tuple[str, str]]:
    for table, parts in itertools.groupby(log.rows(), key=lambda part: part.table):
        while rows := [part.row for part in itertools.islice(parts, _AT_ONCE)]:
            yield table, msgspec.json.encode(rows).decode()


def _require_empty(database: Database, seq: int, in_use: bool) -> None:
    if seq:
        raise ArchiveError(
            f"the database {database.label} is not empty: its log reaches event {seq}. "
            "Import into a new database"
        )
    if in_use:
        raise ArchiveError(f"a replica is running on the database {database.label}; stop it first")
