from controlplane.cells.doomed import doomed_cells
from tests.controlplane.clusters import cluster
from tests.controlplane.driver import Driver


def doomed(core):
    return {key[0]: len(roots) for key, roots in doomed_cells(core.state.cells).items()}


def test_a_dead_node_shows_to_a_team_only_once_it_cannot_be_avoided():
    core = Driver(cluster({"a": 2, "b": 2}, racks=2))
    core.set_node("r1-n1", ready=False)
    assert doomed(core) == {}
    core.submit("both", "b", [8, 8])
    assert doomed(core) == {"a": 1}
    core.set_node("r1-n1", ready=True)
    assert doomed(core) == {}


def test_every_cell_is_doomed_when_all_nodes_are_down():
    core = Driver(cluster({"a": {"RACK": 1, "NODE": 1, "QUAD": 2}}, racks=2))
    for name in list(core.nodes):
        core.set_node(name, ready=False)
    assert doomed(core) == {"a": 4}
