"""Who goes next, who makes room, and why the others wait."""
