"""Add, check and edit a profile's patches."""
