"""Runtime images."""
