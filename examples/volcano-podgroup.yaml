# A gang by Volcano's PodGroup: one parameter server and one worker. It needs Volcano's CRD.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: ranker
spec:
  minMember: 2
  minTaskMember: {ps: 1, worker: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: ranker-ps
  labels:
    cellwright.io/virtual-cluster: vision
  annotations:
    scheduling.k8s.io/group-name: ranker
    volcano.sh/task-spec: ps
spec:
  schedulerName: cellwright
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "60"]
      resources:
        limits:
          cpu: 4
---
apiVersion: v1
kind: Pod
metadata:
  name: ranker-worker
  labels:
    cellwright.io/virtual-cluster: vision
  annotations:
    scheduling.k8s.io/group-name: ranker
    volcano.sh/task-spec: worker
spec:
  schedulerName: cellwright
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "60"]
      resources:
        limits:
          nvidia.com/gpu: 4
