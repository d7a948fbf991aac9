"""Opens a trace file however it was saved, and tells from its content what kind it is."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

from cellwright.simulator.inputs import csv_trace, sacct
from cellwright.simulator.inputs.table import read_table
from cellwright.simulator.trace import Trace, TraceError
from controlplane.text import EncodingError, decode_text, encoding_of

MAX_TRACE_BYTES = 1 << 30  # once unpacked

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)
_WORKBOOK = "this is a spreadsheet's own format; save the sheet as CSV"


def is_event_log(data: bytes) -> bool:
    start = _unpacked(data, 4096)
    text = start.decode(encoding_of(start) or "utf-8", errors="replace")
    return text.lstrip().startswith("{") and "cellwright-log" in text


def read_trace(data: bytes) -> Trace:
    """A CSV trace, or the output of `sacct`. Raises TraceError."""
    data = _unpacked(data, MAX_TRACE_BYTES + 1)
    if len(data) > MAX_TRACE_BYTES:
        raise TraceError(f"a trace may have {MAX_TRACE_BYTES >> 20:,} MiB once unpacked")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise TraceError(_WORKBOOK)
    try:
        text = decode_text(data)
    except EncodingError as error:
        raise TraceError(str(error)) from None
    table = read_table(text, [csv_trace.COLUMNS, sacct.COLUMNS])
    return sacct.read(table) if table.columns is sacct.COLUMNS else csv_trace.read(table)


def _unpacked(data: bytes, most_bytes: int) -> bytes:
    stream: Any = io.BufferedReader(io.BytesIO(data))
    try:
        for _ in range(2):  # a download may have compressed it again
            start = stream.peek(8)
            if start.startswith(b"PK\x03\x04"):
                stream = _only_member(zipfile.ZipFile(stream))
            for magic, unpack in _UNPACKERS.items():
                if start.startswith(magic):
                    stream = unpack(stream)
        unpacked: bytes = stream.read(most_bytes)
    except _DAMAGE as error:
        raise TraceError(f"the compression is damaged: {error}") from None
    return unpacked


def _only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = [n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX/"))]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise TraceError(_WORKBOOK)
    if len(names) != 1:
        raise TraceError(f"the zip archive holds {len(names)} files; unpack the trace first")
    return archive.open(names[0])
