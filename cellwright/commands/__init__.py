"""One module for each subcommand. Each offers `command`, and imports little until it runs."""
