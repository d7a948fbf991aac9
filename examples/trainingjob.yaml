# A job of the API as a Kubernetes object. Try it on `cellwright dev`:
#
#   kubectl apply -f examples/trainingjob.yaml
#   kubectl get trainingjobs
#
# Edit `replicas` and apply it again to rescale the job, or delete it to cancel.
apiVersion: cellwright.io/v1alpha1
kind: TrainingJob
metadata:
  name: bert
spec:
  virtualCluster: research
  within: RACK
  roles:
    - name: worker
      replicas: 2
      gpus: 8
      template:
        spec:
          containers:
            - name: trainer
              image: busybox
              command: [sleep, "600"]
