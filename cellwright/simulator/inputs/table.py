"""Finds the header and the rows in delimited text, or in columns that are aligned with spaces."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

from cellwright.simulator.trace import MAX_JOBS, TraceError

T = TypeVar("T")

_SEPARATORS = ",;\t| "
_HEADER_LINES = 50  # titles and comments may come before the header
_MOST_FAULTS = 10
_COMMENT = re.compile(r"#(?!\w)|```")  # but #12 is a job's id
_RULER = re.compile(r"\s*-+( +-+)+\s*")


class Columns(NamedTuple):
    names: dict[str, str]  # for each column, its spellings in small letters, without punctuation
    required: tuple[str, ...]
    quoted: bool = True  # whether a quotation mark is special

    def find(self, titles: Sequence[str]) -> dict[str, list[int]]:
        """Where each column is, under the first of its spellings that is there."""
        plain = [re.sub(r"\((s|sec|seconds)\)|[^a-z0-9]", "", title.lower()) for title in titles]
        found = {}
        for column, spellings in self.names.items():
            if spelling := next((each for each in spellings.split() if each in plain), None):
                found[column] = [n for n, title in enumerate(plain) if title == spelling]
        return found


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True, slots=True)
class Table:
    columns: Columns
    separator: str
    titles: list[str]
    places: dict[str, int]
    rows: list[Row]

    def values(self, column: str) -> Iterator[str]:
        if (place := self.places.get(column)) is not None:
            yield from (row.cells[place] for row in self.rows if place < len(row.cells))

    def ignored(self) -> list[str]:
        return [t for n, t in enumerate(self.titles) if t and n not in self.places.values()]

    def convert(self, read_row: Callable[[int, dict[str, str]], T]) -> list[T]:
        """`read_row` raises ValueError for a bad row. The first few are all named."""
        results, faults = [], []
        for line, cells in self.rows:
            try:
                if any(cells[len(self.titles) :]):
                    raise ValueError(f"{len(cells)} values, under {len(self.titles)} columns")
                cells = cells + [""] * (len(self.titles) - len(cells))
                results.append(read_row(line, {c: cells[n] for c, n in self.places.items()}))
            except ValueError as error:
                faults.append(f"line {line}: {error}")
                if len(faults) > _MOST_FAULTS:
                    faults[-1] = "and more"
                    break
        if faults:
            raise TraceError("\n".join(faults))
        return results


def read_table(text: str, kinds: Sequence[Columns]) -> Table:
    """The table of the kind whose columns the header has."""
    if not text.strip():
        raise TraceError("the file is empty")
    lines = io.StringIO(text)
    nearest: tuple[int, str] = (1, f"no header line names {', '.join(kinds[0].required)}")
    for number, line in enumerate(islice(lines, _HEADER_LINES), 1):
        for separator, columns in ((s, c) for s in _SEPARATORS for c in kinds):
            titles = _titles(line, separator)
            found = columns.find(titles)
            missing = [column for column in columns.required if column not in found]
            if not missing:
                places = _places(found, number)
                rows = _rows(lines, number, separator, columns.quoted or separator != "|")
                return Table(columns, separator, titles, places, _data(rows, titles))
            if (known := len(columns.required) - len(missing)) > nearest[0]:
                nearest = (known, f"line {number}: the header lacks {', '.join(missing)}")
    raise TraceError(nearest[1])


def _titles(line: str, separator: str) -> list[str]:
    reader = csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True)
    try:
        return [title.strip() for title in next(reader, [])]
    except csv.Error:
        return []


def _places(found: dict[str, list[int]], line: int) -> dict[str, int]:
    if twice := [column for column, places in found.items() if len(places) > 1]:
        raise TraceError(f"line {line}: the header has {twice[0]} twice")
    return {column: places[0] for column, places in found.items()}


def _rows(lines: io.StringIO, header_line: int, separator: str, quoted: bool) -> Iterator[Row]:
    if separator == " ":
        start = lines.tell()
        if _RULER.fullmatch(ruler := lines.readline()):
            spans = [dashes.span() for dashes in re.finditer("-+", ruler)]
            for number, line in enumerate(lines, header_line + 2):
                yield Row(number, [line[left:right].strip() for left, right in spans])
            return
        lines.seek(start)
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines,
        delimiter=separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    number = header_line + 1
    try:
        for cells in reader:
            yield Row(number, [cell.strip() for cell in cells])
            number = header_line + 1 + reader.line_num
    except csv.Error as error:
        raise TraceError(f"line {number}: {error}; is a quotation mark left open?") from None


def _data(rows: Iterator[Row], titles: list[str]) -> list[Row]:
    """Files that were joined repeat their header."""
    kept = list(islice((r for r in rows if r.cells != titles and _has_data(r.cells)), MAX_JOBS + 1))
    if len(kept) > MAX_JOBS:
        raise TraceError(f"a trace may have {MAX_JOBS:,} rows")
    return kept


def _has_data(cells: list[str]) -> bool:
    is_comment = bool(cells) and _COMMENT.match(cells[0])
    return not is_comment and any(cell.strip("\x1a\ufeff\u200b") for cell in cells)
