"""Profiles: what people write in pins/."""

from sparkwheels.profile.load import lineage, load
from sparkwheels.profile.model import Profile

__all__ = ["Profile", "lineage", "load"]
