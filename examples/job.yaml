# Two pods of 8 GPUs, which start together or not at all.
#   cellwright submit examples/job.yaml
name: bert
virtualCluster: research
maxRuntimeSeconds: 7200  # lets it backfill, and gives those behind it a start time
maxRetries: 2
roles:
  - name: worker
    replicas: 2
    gpus: 8
    template:
      spec:
        containers:
          - name: main
            image: pytorch/pytorch
            # torchrun finds its peers, its rank and its GPUs in the environment.
            command: [torchrun, train.py]
            resources:
              requests: {cpu: 8, memory: 64Gi}
