"""Pinned sources, and the vault that keeps them."""
