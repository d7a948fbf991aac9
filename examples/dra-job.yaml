# A gang of two pods that each claim four GPUs through dynamic resource allocation (DRA).
# Cellwright allocates exactly the devices of each pod's cells. It needs Kubernetes 1.34 and a
# DRA driver, such as NVIDIA's, that publishes the nodes' GPUs and the class gpu.nvidia.com.
# `cellwright dev` simulates one:
#
#   kubectl apply -f examples/dra-job.yaml
#   kubectl get pods,resourceclaims
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: four-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        cellwright.io/virtual-cluster: research
    spec:
      schedulerName: cellwright
      restartPolicy: Never
      resourceClaims:
        - name: gpus
          resourceClaimTemplateName: four-gpus
      containers:
        - name: trainer
          image: busybox
          command: [sleep, "60"]
          resources:
            claims:
              - name: gpus
