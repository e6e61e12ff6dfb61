"""Show where the disk went, and free it."""
