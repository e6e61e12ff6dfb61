"""Name hosts, reach them over SSH, and learn what they have."""
