"""The web console: its files, and the data that only it reads."""
