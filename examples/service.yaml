# An online service: a production job with no end. Resize it with PATCH /v1/jobs/{id}.
#   cellwright submit examples/service.yaml
name: chat
virtualCluster: research
level: production
roles:
  - name: server
    replicas: 2
    gpus: 1
    template:
      metadata:
        labels: {app: chat}  # for a Service of your own to select
      spec:
        restartPolicy: Always
        containers:
          - name: main
            image: chat-server
