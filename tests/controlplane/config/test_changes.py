import json

from controlplane.config.changes import Change, compare
from controlplane.config.reader import read_config
from tests.support.objects import rack_config

TEAMS = {"a": 2, "b": 1}


def between(old, new):
    return compare(read_config(json.dumps(old)), read_config(json.dumps(new)))


def racks_of(config):
    return config["physicalCluster"]["physicalCells"]


def test_listing_racks_in_another_order_changes_nothing():
    new = rack_config(TEAMS, racks=2)
    racks_of(new).reverse()
    assert between(rack_config(TEAMS, racks=2), new) == ([], [])


def test_growth_puts_nobody_at_risk():
    changes, at_risk = between(rack_config(TEAMS, 2), rack_config({"a": 3, "b": 1, "c": 1}, 3))
    assert [change[:3] for change in changes] == [
        ("node", "r2-n0", "added"),
        ("node", "r2-n1", "added"),
        ("virtualCluster", "a", "changed"),
        ("virtualCluster", "c", "added"),
    ]
    assert at_risk == []


def test_a_smaller_share_puts_only_its_team_at_risk():
    detail = "16 GPUs (2 x RACK.NODE) -> 8 GPUs (1 x RACK.NODE)"
    assert between(rack_config(TEAMS, 2), rack_config({"a": 1, "b": 1}, 2)) == (
        [Change("virtualCluster", "a", "changed", detail)],
        ["a"],
    )


def test_a_removed_node_puts_every_team_of_its_chain_at_risk():
    changes, at_risk = between(rack_config(TEAMS, 3), rack_config(TEAMS, 2))
    assert [(change.name, change.change) for change in changes] == [
        ("r2-n0", "removed"),
        ("r2-n1", "removed"),
    ]
    assert at_risk == ["a", "b"]


def test_nodes_that_swap_racks_are_noticed():
    new = rack_config(TEAMS, racks=3)
    first, second = (rack["cellChildren"] for rack in racks_of(new)[:2])
    first[0], second[0] = second[0], first[0]
    changes, at_risk = between(rack_config(TEAMS, racks=3), new)
    assert [change.name for change in changes] == ["r0-n0", "r0-n1", "r1-n0", "r1-n1"]
    assert at_risk == ["a", "b"]


def test_a_pin_that_moves_puts_its_owner_at_risk():
    def pinned(position):
        config = rack_config(TEAMS, racks=2)
        racks_of(config)[0]["cellChildren"][position]["pinnedCellId"] = "p"
        config["virtualClusters"]["b"]["pinnedCells"] = [{"pinnedCellId": "p"}]
        return config

    (change,), at_risk = between(pinned(0), pinned(1))
    assert change.detail.endswith("pinned as p at r0-n1, 1 x RACK.NODE)")
    assert at_risk == ["b"]


def test_settings_are_named_by_their_keys():
    new = rack_config(TEAMS, 2, holdSeconds=5, virtualClusters={"b": {"limits": {"maxGpus": 4}}})
    assert between(rack_config(TEAMS, 2), new).changes == [
        Change("setting", "cellwright.holdSeconds", "changed", "60 -> 5"),
        Change("setting", "cellwright.virtualClusters.b.limits.maxGpus", "added", "4"),
    ]
