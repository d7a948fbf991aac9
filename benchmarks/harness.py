"""What the benchmarks share: repeated figures, their ratios, and how both are printed."""

import os
import platform
import statistics
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence

Figures = Mapping[str, float]  # of one run


class Unavailable(Exception):
    """A benchmark needs data that this checkout lacks."""


def columns(runs: Sequence[Figures]) -> dict[str, list[float]]:
    return {key: [run[key] for run in runs] for key in runs[0]}


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def median(values: Iterable[float], unit: str = "") -> str:
    return f"{number(statistics.median(values))} {unit}".rstrip()


def spread(values: Iterable[float], unit: str = "") -> str:
    """The median, with the least and the most in brackets."""
    ordered = sorted(values)
    extremes = f" ({number(ordered[0])} to {number(ordered[-1])})" if len(ordered) > 1 else ""
    return median(ordered, unit) + extremes


def ratio(ours: Iterable[float], theirs: Iterable[float]) -> str:
    """Taken run by run, so that a slow spell of the machine weighs on both sides."""
    return spread(one / other for one, other in zip(ours, theirs, strict=True))


def runs_of(repeat: int) -> str:
    return f"Median of {repeat} runs" if repeat > 1 else "One run"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> str:
    lines = [f"| {' | '.join(line)} |" for line in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) + (f"\n\n{textwrap.fill(note, 100)}" if note else "")


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def machine() -> str:
    return f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
