# The cluster of `cellwright dev`: four racks of four nodes, each with eight A100s.
physicalCluster:
  skuTypes:
    A100: {gpu: 1, cpu: 12, memory: 120Gi, gpuMemory: 80Gi}
  cellTypes:
    SWITCH: {childCellType: A100, childCellNumber: 2}
    SOCKET: {childCellType: SWITCH, childCellNumber: 2}
    NODE: {childCellType: SOCKET, childCellNumber: 2, isNodeLevel: true}
    RACK: {childCellType: NODE, childCellNumber: 4}
  physicalCells:
    - cellType: RACK
      cellChildren:
        - cellAddress: rack0-node0
        - cellAddress: rack0-node1
        - cellAddress: rack0-node2
        - cellAddress: rack0-node3
    - cellType: RACK
      cellChildren:
        - cellAddress: rack1-node0
        - cellAddress: rack1-node1
        - cellAddress: rack1-node2
        - cellAddress: rack1-node3
    - cellType: RACK
      cellChildren:
        - cellAddress: rack2-node0
        - cellAddress: rack2-node1
        - cellAddress: rack2-node2
        - cellAddress: rack2-node3
    - cellType: RACK
      cellChildren:
        - cellAddress: rack3-node0
        - cellAddress: rack3-node1
        - cellAddress: rack3-node2
        - cellAddress: rack3-node3

virtualClusters:
  research:
    virtualCells:
      - {cellType: RACK, cellNumber: 2}
  vision:
    virtualCells:
      - {cellType: RACK, cellNumber: 1}
      - {cellType: RACK.NODE, cellNumber: 4}
