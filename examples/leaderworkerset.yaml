# Two gangs, each of a router without GPUs and four workers. The workers form pairs, and each pair
# has a node to itself. It needs the LeaderWorkerSet operator.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: chat
  annotations:
    leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology: kubernetes.io/hostname
spec:
  replicas: 2
  startupPolicy: LeaderReady
  leaderWorkerTemplate:
    size: 5
    subGroupPolicy:
      subGroupSize: 2
      subGroupPolicyType: LeaderExcluded
    leaderTemplate:
      metadata:
        labels:
          cellwright.io/virtual-cluster: vision
      spec:
        schedulerName: cellwright
        containers:
          - name: router
            image: busybox
            command: [sleep, "86400"]
            resources:
              limits:
                cpu: 2
    workerTemplate:
      metadata:
        labels:
          cellwright.io/virtual-cluster: vision
      spec:
        schedulerName: cellwright
        containers:
          - name: shard
            image: busybox
            command: [sleep, "86400"]
            resources:
              limits:
                nvidia.com/gpu: 4
