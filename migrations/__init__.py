"""Database migrations, run by every replica at start."""
