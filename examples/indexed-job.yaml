# An Indexed Job that runs all its indexes at once is a gang: four pods start, or none does.
#
#   kubectl apply -f examples/indexed-job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: embed
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  activeDeadlineSeconds: 3600  # also lets it start ahead of a large job that it will not delay
  template:
    metadata:
      labels:
        cellwright.io/virtual-cluster: research
    spec:
      schedulerName: cellwright
      restartPolicy: Never
      containers:
        - name: trainer
          image: busybox
          command: [sleep, "60"]
          resources:
            limits:
              nvidia.com/gpu: 8
