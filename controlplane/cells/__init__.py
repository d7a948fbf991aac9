"""Hardware as cells: who owns which, what is free, and the indexes that find it."""
