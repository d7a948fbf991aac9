"""Where a gang could go. Nothing here changes the state."""
