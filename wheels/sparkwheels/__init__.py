"""Compile once, prove the result, install everywhere."""
