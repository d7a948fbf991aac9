"""Closing the gap between the committed state and the cluster."""
