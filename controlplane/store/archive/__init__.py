"""The log as a record of the past: replay, verification, export, import and pruning."""
