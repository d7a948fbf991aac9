"""Turning the watched cluster into facts for the core."""
