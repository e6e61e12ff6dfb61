"""Finds why a build or a server failed, from its log or from the logs of several nodes."""

from sparkwheels.explain.diagnosis import explain, explain_file, explain_nodes
from sparkwheels.explain.finding import LogFinding as Finding

__all__ = ["Finding", "explain", "explain_file", "explain_nodes"]
