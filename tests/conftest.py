"""Makes the fixtures and options of tests/support available to every test."""

import pytest

pytest.register_assert_rewrite("tests.support")

pytest_plugins = [
    "tests.support.databases",
    "tests.support.differential",
    "tests.support.kubernetes",
    "tests.support.processes",
    "tests.support.proxy",
    "tests.support.shared",
]
