# Starts with as many pods as fit, from 1 to 4, and gives up the extra ones when others need room.
# torchrun restarts its workers at each change of size, so train.py must resume from a checkpoint.
#   cellwright submit examples/elastic-job.yaml
name: resnet
virtualCluster: research
level: offline
maxRetries: 3
roles:
  - name: worker
    replicas: 1
    maxReplicas: 4
    gpus: 4
    template:
      spec:
        containers:
          - name: main
            image: pytorch/pytorch
            # --nnodes could be left out, as the rendezvous is: PET_NNODES holds the same range.
            command: [torchrun, "--nnodes=1:4", --max-restarts=100, train.py]
