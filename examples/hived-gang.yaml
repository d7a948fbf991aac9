# A gang of two pods with eight GPUs each, in the virtual cluster `research`.
# Both pods get their GPUs, or neither does. Try it on `cellwright dev`:
#
#   kubectl apply -f examples/hived-gang.yaml
#   kubectl get pods -o wide
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        hivedscheduler.microsoft.com/pod-scheduling-spec: |
          virtualCluster: research
          priority: 10
          leafCellType: A100
          leafCellNumber: 8
          affinityGroup:
            name: default/pretrain
            members:
              - podNumber: 2
                leafCellNumber: 8
    spec:
      schedulerName: cellwright
      restartPolicy: Never
      containers:
        - name: trainer
          image: busybox
          command: [sleep, "60"]
          env:
            # The scheduler writes the chosen GPUs here when it binds the pod.
            - name: NVIDIA_VISIBLE_DEVICES
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['hivedscheduler.microsoft.com/pod-leaf-cell-isolation']
