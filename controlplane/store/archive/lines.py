"""The lines of an exported log: JSON, one value a line, each of which proves itself intact."""

import zlib
from typing import TypeVar

import msgspec

from controlplane.store.model import Entry, Position, StoredSnapshot

FILE_FORMAT = 1

Part = TypeVar("Part")


class Header(msgspec.Struct, frozen=True):
    format: int
    exported_ms: int
    pruned_seq: int
    seq: int
    hash: str
    epoch: int


class SnapshotPart(msgspec.Struct, frozen=True):
    seq: int
    hash: str
    at_ms: int
    version: int
    state_hash: str
    body: bytes

    @classmethod
    def of(cls, stored: StoredSnapshot) -> "SnapshotPart":
        return cls(*stored.position, stored.at_ms, stored.version, stored.state_hash, stored.body)

    def stored(self) -> StoredSnapshot:
        position = Position(self.seq, self.hash)
        return StoredSnapshot(position, self.at_ms, self.version, self.state_hash, self.body)


class RowPart(msgspec.Struct, frozen=True):
    """A row of a table that the events left may no longer give, such as a finished job."""

    table: str
    row: msgspec.Raw


class End(msgspec.Struct, frozen=True):
    rows: int


PARTS: dict[type, str] = {
    Header: "cellwright-log",
    SnapshotPart: "snapshot",
    RowPart: "row",
    End: "end",
}


class Line(msgspec.Struct, frozen=True, omit_defaults=True):
    """An event, which the hash chain guards, or another part with a checksum of its own."""

    seq: int = 0
    version: int = 0
    hash: str = ""
    part: str = ""
    crc32: int = 0
    data: msgspec.Raw = msgspec.Raw(b"null")


def event_line(entry: Entry) -> bytes:
    line = Line(entry.seq, entry.version, entry.hash, data=msgspec.Raw(entry.body))
    return msgspec.json.encode(line) + b"\n"


def part_line(part: Header | SnapshotPart | RowPart | End) -> bytes:
    data = _canonical(msgspec.json.encode(part))
    line = Line(part=PARTS[type(part)], crc32=zlib.crc32(data), data=msgspec.Raw(data))
    return msgspec.json.encode(line) + b"\n"


def open_part(line: Line, kind: type[Part]) -> Part:
    """Raises ValueError if the line was changed."""
    data = _canonical(line.data)
    if zlib.crc32(data) != line.crc32:
        raise ValueError(f"the {line.part} line does not match its checksum")
    return msgspec.json.decode(data, type=kind)


def _canonical(data: bytes | msgspec.Raw) -> bytes:
    """The same bytes, however a tool has spaced, escaped or ordered the JSON."""
    return msgspec.json.encode(msgspec.json.decode(data), order="sorted")
