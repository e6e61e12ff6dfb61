"""Tracked patches: reading them, and applying them exactly."""

from sparkwheels.patches.patch import Patch, load
from sparkwheels.patches.series import Conflict, Fate, apply, check

__all__ = ["Conflict", "Fate", "Patch", "apply", "check", "load"]
