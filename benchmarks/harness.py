"""What the benchmarks share: repeated figures, their ratios, and how both are printed."""

import os
import platform
import statistics
from collections.abc import Iterable, Sequence
from typing import TypedDict

import click


class Spread(TypedDict):
    median: float
    min: float
    max: float


repeat_option = click.option(
    "--repeat", type=click.IntRange(1), default=3, help="Runs to take the median of."
)


def spread(values: Iterable[float]) -> Spread:
    ordered = sorted(values)
    return Spread(median=statistics.median(ordered), min=ordered[0], max=ordered[-1])


def ratio(ours: Iterable[float], theirs: Iterable[float]) -> Spread:
    """Taken run by run, so that a slow spell of the machine weighs on both sides."""
    return spread(one / other for one, other in zip(ours, theirs, strict=True))


def format_spread(figure: Spread) -> str:
    median = figure["median"]
    places = 0 if median >= 100 else 1 if median >= 10 else 2
    if figure["min"] == figure["max"]:
        return f"{median:,.{places}f}"
    return f"{median:,.{places}f} ({figure['min']:,.{places}f} to {figure['max']:,.{places}f})"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def machine() -> str:
    return f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
