"""Checks hosts before hours are spent on them. It changes nothing."""

from sparkwheels.doctor.examine import Request, examine
from sparkwheels.doctor.finding import Check

__all__ = ["Check", "Request", "examine"]
