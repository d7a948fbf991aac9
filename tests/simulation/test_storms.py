"""A failing seed repeats: `pytest 'tests/simulation/test_storms.py' -k 'storm[SEED]'`.

SIMULATION_SEEDS=FIRST-LAST runs other seeds than the usual few.
"""

import logging
import os

import pytest

from tests.simulation.referee import Violation
from tests.simulation.store import MemoryStore
from tests.simulation.storm import Storm
from tests.simulation.world import World
from workers import housekeeping
from workers.election import Lease

FIRST, _, LAST = os.environ.get("SIMULATION_SEEDS", "0-7").partition("-")


@pytest.fixture(autouse=True)
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr(housekeeping, "SNAPSHOT_EVENTS", 40)


def play(seed):
    world = World(seed)
    storm = Storm(world)
    world.run(lambda _: storm.play())
    return storm


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_storm(seed, caplog):
    storm = play(seed)
    assert storm.finished and storm.faults
    # The loops outlive their own bugs, which then show only in the log.
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


def test_a_seed_repeats_exactly():
    first, second = play(100).world, play(100).world
    assert first.store.tables.entries == second.store.tables.entries
    assert first.cluster.history == second.cluster.history


@pytest.mark.parametrize(
    ("owner", "fence", "caught"),
    [(MemoryStore, "passes_fence", "wrote when deposed|unsound"), (Lease, "held", "acted when")],
)
def test_a_removed_fence_is_caught(monkeypatch, owner, fence, caught):
    monkeypatch.setattr(owner, fence, lambda *_: True)
    with pytest.raises(Violation, match=caught):
        for seed in range(30):
            play(seed)
