"""Runs the benchmarks, and writes each one's table between its markers in the docs."""

import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import click

from benchmarks.harness import Unavailable, machine
from benchmarks.pages import write_figures
from benchmarks.suite import BENCHMARKS, UNTIMED, measure_apart

_writing = threading.Lock()


def run(name: str, repeat: int) -> bool:
    """False if it failed, which must not cost the others their turn."""
    began = time.monotonic()
    try:
        figures = measure_apart(name, repeat)
    except Unavailable as reason:
        click.echo(f"\n{name} is left out: {reason}")
        return True
    except Exception:
        click.echo(f"\n{name} failed:\n{traceback.format_exc()}", err=True)
        return False
    with _writing:
        page = write_figures(name, figures)
    minutes = (time.monotonic() - began) / 60
    click.echo(f"\n{name}, in {minutes:.1f} minutes, written to {page.name}:\n\n{figures}")
    return True


@click.command(help=f"{__doc__}\n\nWithout NAMES it runs all of: {', '.join(BENCHMARKS)}.")
@click.argument("names", nargs=-1, type=click.Choice(BENCHMARKS), metavar="[NAMES]...")
@click.option(
    "--repeat", type=click.IntRange(1), default=3, show_default=True, help="Runs of each."
)
def main(names: tuple[str, ...], repeat: int) -> None:
    click.echo(machine())
    names = names or BENCHMARKS
    passed = {name: run(name, repeat) for name in names if name not in UNTIMED}
    together = [name for name in UNTIMED if name in names]
    with ThreadPoolExecutor(len(UNTIMED)) as threads:
        passed.update(
            zip(together, threads.map(partial(run, repeat=repeat), together), strict=True)
        )
    if failed := [name for name in passed if not passed[name]]:
        raise click.ClickException(f"these failed, and keep their old tables: {', '.join(failed)}")


if __name__ == "__main__":
    main()
