"""What `cellwright check-job` does."""
