"""Tracked patches: reading them, and applying them exactly."""

from sparkwheels.patches.patch import Patch, load
from sparkwheels.patches.series import Conflict, PatchStatus, apply, check

__all__ = ["Conflict", "Patch", "PatchStatus", "apply", "check", "load"]
