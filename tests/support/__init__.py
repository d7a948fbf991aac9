"""Real services, builders and waits for the tests."""
