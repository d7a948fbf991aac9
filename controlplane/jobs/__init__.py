"""Jobs that are submitted to Cellwright itself, which creates their pods."""
