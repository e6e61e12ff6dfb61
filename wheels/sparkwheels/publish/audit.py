"""Describe for the audit the system that a profile's wheels will run on."""

from sparkwheels.audit.stack import Stack
from sparkwheels.engines.base_image import is_plain
from sparkwheels.profile import Profile


def stack_of(profile: Profile) -> Stack:
    base = profile.base
    return Stack(
        cuda=int(profile.cuda.partition(".")[0]),
        apt=profile.image.apt,
        custom_base=not is_plain(base.image) or bool(base.provides or base.cuda_home),
    )
