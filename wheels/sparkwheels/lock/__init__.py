"""Locks: the commits, versions and hashes that a profile's names stand for."""
