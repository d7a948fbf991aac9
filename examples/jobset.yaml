# A JobSet as one gang. The workers' Jobs are created only once the driver is ready, so their
# places are held from the start. It needs the JobSet operator.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: distill
spec:
  replicatedJobs:
    - name: driver
      template:
        spec:
          template:
            metadata:
              labels:
                cellwright.io/virtual-cluster: research
            spec:
              schedulerName: cellwright
              restartPolicy: Never
              containers:
                - name: driver
                  image: busybox
                  command: [sleep, "60"]
                  resources:
                    limits:
                      cpu: 2
    - name: workers
      replicas: 2
      dependsOn:
        - {name: driver, status: Ready}
      template:
        spec:
          completions: 2
          parallelism: 2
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
                      nvidia.com/gpu: 4
