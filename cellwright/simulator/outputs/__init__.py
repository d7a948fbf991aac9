"""The forms of a result: terminal, JSON, CSV and HTML."""
