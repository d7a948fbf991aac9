"""The config file: its model, its reader and its checks."""
