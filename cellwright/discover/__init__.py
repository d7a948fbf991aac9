"""Writing a config from what a live cluster says about its nodes."""


class DiscoveryError(Exception):
    """No config can be written. The message says what to change."""
