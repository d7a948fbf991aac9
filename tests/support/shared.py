"""Tests on reference material in a `shared` folder beside the checkout, where there is one."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
REASON = "needs the reference material in ../shared"

needs_shared = pytest.mark.needs_shared


def shared_files(pattern):
    """The matching files, for `parametrize`: none if the folder is absent."""
    return sorted(SHARED.glob(pattern))


def pytest_configure(config):
    config.addinivalue_line("markers", f"needs_shared: {REASON}")


def pytest_collection_modifyitems(items):
    if not SHARED.is_dir():
        for item in items:
            if item.get_closest_marker("needs_shared"):
                item.add_marker(pytest.mark.skip(reason=REASON), append=False)


def pytest_terminal_summary(terminalreporter):
    left_out = {
        report.nodeid.partition("[")[0]
        for report in terminalreporter.stats.get("skipped", ())
        if "needs_shared" in report.keywords
    }
    if left_out and not SHARED.is_dir():
        terminalreporter.section(f"left out, because {SHARED} is absent")
        for test in sorted(left_out):
            terminalreporter.line(test)
