"""Finds the first cause of a failure in a build or serving log."""

from sparkwheels.explain.search import Finding, explain, explain_file

__all__ = ["Finding", "explain", "explain_file"]
