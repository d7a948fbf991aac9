"""Prometheus metrics. Each replica has a registry of its own, and labels come from the config."""
