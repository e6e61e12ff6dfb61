"""The caches that a host keeps for its containers."""
