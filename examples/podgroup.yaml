# A gang by the PodGroup of scheduler-plugins, whose CRD it needs.
# It starts with two pods, and the third joins as room allows.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: sweep
spec:
  minMember: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels:
        cellwright.io/virtual-cluster: vision
        scheduling.x-k8s.io/pod-group: sweep
    spec:
      schedulerName: cellwright
      restartPolicy: Never
      containers:
        - name: trainer
          image: busybox
          command: [sleep, "60"]
          resources:
            limits:
              nvidia.com/gpu: 2
