"""Download models, verify them, and bring them to every node."""
