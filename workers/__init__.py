"""The loops that connect the core to Kubernetes and Postgres."""
