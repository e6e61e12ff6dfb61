"""The ways in which an export is refused."""

from sparkwheels.util.errors import Failure


class Untrusted(Failure):
    """An export, or one of its files, is not what the publisher's key has signed."""
