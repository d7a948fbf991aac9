"""Runs the benchmarks, and writes each one's table between its markers in the docs."""

import time

import click

from benchmarks.harness import Unavailable, machine
from benchmarks.pages import write_figures
from benchmarks.suite import BENCHMARKS, measure_apart


@click.command(help=f"{__doc__}\n\nWithout NAMES it runs all of: {', '.join(BENCHMARKS)}.")
@click.argument("names", nargs=-1, type=click.Choice(BENCHMARKS), metavar="[NAMES]...")
@click.option(
    "--repeat", type=click.IntRange(1), default=3, show_default=True, help="Runs of each."
)
def main(names: tuple[str, ...], repeat: int) -> None:
    click.echo(machine())
    for name in names or BENCHMARKS:
        began = time.monotonic()
        try:
            figures = measure_apart(name, repeat)
        except Unavailable as reason:
            click.echo(f"\n{name} is left out: {reason}")
            continue
        page = write_figures(name, figures)
        minutes = (time.monotonic() - began) / 60
        click.echo(f"\n{name}, in {minutes:.1f} minutes, written to {page.name}:\n\n{figures}")


if __name__ == "__main__":
    main()
