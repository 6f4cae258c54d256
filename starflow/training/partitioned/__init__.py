"""Training with the entities' vectors on disk, two parts in memory at a time."""
