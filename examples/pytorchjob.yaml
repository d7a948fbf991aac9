# A master and three workers as one gang. It needs Kubeflow's training operator.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: resnet
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        metadata:
          labels:
            cellwright.io/virtual-cluster: vision
        spec:
          schedulerName: cellwright
          containers:
            - name: pytorch
              image: busybox
              command: [sleep, "60"]
              resources:
                limits:
                  nvidia.com/gpu: 8
    Worker:
      replicas: 3
      template:
        metadata:
          labels:
            cellwright.io/virtual-cluster: vision
        spec:
          schedulerName: cellwright
          containers:
            - name: pytorch
              image: busybox
              command: [sleep, "60"]
              resources:
                limits:
                  nvidia.com/gpu: 8
