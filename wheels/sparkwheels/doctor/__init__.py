"""Checks hosts before hours are spent on them. It changes nothing."""

from sparkwheels.doctor.checks import HostCheck as Check
from sparkwheels.doctor.examine import DoctorRequest, examine

__all__ = ["Check", "DoctorRequest", "examine"]
