"""What the commands for users share: credentials, the HTTP API, job files and tables."""
