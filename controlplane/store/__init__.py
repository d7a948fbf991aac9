"""Postgres: the log, the lease, requests and snapshots."""
