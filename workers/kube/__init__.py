"""Talking to the Kubernetes API server: credentials, requests, and list-and-watch caches."""
