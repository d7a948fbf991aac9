"""Small configs for tests of the core. Nodes have 8 GPUs and are named r0-n0, r0-n1, ..."""

import json

from controlplane.config.reader import read_config

PATHS = {
    "RACK": "RACK",
    "NODE": "RACK.NODE",
    "QUAD": "RACK.NODE.QUAD",
    "PAIR": "RACK.NODE.QUAD.PAIR",
    "A100": "RACK.NODE.QUAD.PAIR.A100",
    "V-NODE": "V-NODE",
}


def cluster(teams, racks=1, nodes=2, v100=0, pinned=None, **settings):
    """`teams` maps a name to its nodes, or to cells by type. `pinned` maps a node to its team."""
    pinned = pinned or {}

    def node(name):
        return {"cellAddress": name} | ({"pinnedCellId": name} if name in pinned else {})

    def team(name, cells):
        cells = {"NODE": cells} if isinstance(cells, int) else cells
        return {
            "virtualCells": [{"cellType": PATHS[k], "cellNumber": n} for k, n in cells.items()],
            "pinnedCells": [{"pinnedCellId": n} for n, owner in pinned.items() if owner == name],
        }

    physical = [
        {"cellType": "RACK", "cellChildren": [node(f"r{rack}-n{n}") for n in range(nodes)]}
        for rack in range(racks)
    ]
    physical += [{"cellType": "V-NODE", "cellAddress": f"v{n}"} for n in range(v100)]
    document = {
        "physicalCluster": {
            "skuTypes": {"A100": {"gpu": 1, "cpu": 10, "memory": -1}},
            "cellTypes": {
                "PAIR": {"childCellType": "A100", "childCellNumber": 2},
                "QUAD": {"childCellType": "PAIR", "childCellNumber": 2},
                "NODE": {"childCellType": "QUAD", "childCellNumber": 2, "isNodeLevel": True},
                "RACK": {"childCellType": "NODE", "childCellNumber": nodes},
                "V-NODE": {"childCellType": "V100", "childCellNumber": 4, "isNodeLevel": True},
            },
            "physicalCells": physical,
        },
        "virtualClusters": {name: team(name, cells) for name, cells in teams.items()},
        "cellwright": settings,
    }
    return read_config(json.dumps(document))
