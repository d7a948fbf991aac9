"""Which benchmarks there are, and how one is run."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

# Each is a module whose `report(repeat)` measures, and returns Markdown.
TIMED = (
    "end_to_end",
    "core",
    "bursts",
    "large_cluster",
    "long_queue",
    "tenants",
    "chaos",
    "replay",
    "submits",
    "packing",
    "packing_server",
    "node_memory",
    "console",
    "scrape",
)
UNTIMED = ("soak", "million_gangs", "trace")  # their figures do not depend on an idle machine
BENCHMARKS = (*TIMED, *UNTIMED)


def measure(name: str, repeat: int) -> str:
    return importlib.import_module(f"benchmarks.{name}").report(repeat)


def measure_apart(name: str, repeat: int) -> str:
    """In a new process, so that no benchmark inherits another's heap or settings."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, name, repeat).result()
