import os

import pytest
from click.testing import CliRunner

from cellwright.cli import cli


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs a command in this process, away from the developer's own cluster and settings."""
    for name in list(os.environ):
        if name.startswith("CELLWRIGHT_") and name != "CELLWRIGHT_CACHE_DIR":
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

    def run(*arguments, expect=0, **options):
        words = ["--debug", *map(str, arguments)] if arguments else []
        result = CliRunner().invoke(
            cli, words, catch_exceptions=False, prog_name="cellwright", **options
        )
        assert result.exit_code == expect, result.output
        return result

    return run
