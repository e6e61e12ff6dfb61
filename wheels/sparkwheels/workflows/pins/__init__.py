"""Lock a profile, move its pins, and carry them to an offline machine."""
