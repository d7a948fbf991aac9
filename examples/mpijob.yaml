# The launcher is created only once both workers are ready. Its place is found with theirs, and
# held until it comes. It needs Kubeflow's MPI operator.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: allreduce
spec:
  launcherCreationPolicy: WaitForWorkersReady
  slotsPerWorker: 8
  runPolicy:
    cleanPodPolicy: Running  # or the workers keep their GPUs after the launcher ends
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        metadata:
          labels:
            cellwright.io/virtual-cluster: research
        spec:
          schedulerName: cellwright
          containers:
            - name: launcher
              image: busybox
              command: [sleep, "60"]
              resources:
                limits:
                  cpu: 2
    Worker:
      replicas: 2
      template:
        metadata:
          labels:
            cellwright.io/virtual-cluster: research
        spec:
          schedulerName: cellwright
          containers:
            - name: worker
              image: busybox
              command: [sleep, "86400"]
              resources:
                limits:
                  nvidia.com/gpu: 8
