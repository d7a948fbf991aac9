"""One file a revision, named `NNNN_topic.py`. A released one never changes."""
