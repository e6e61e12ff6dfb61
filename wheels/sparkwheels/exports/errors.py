"""The ways in which an export is refused."""

from sparkwheels.util.errors import Failure

RETRY_HINT = "Try again once any upload has ended, and then tell the publisher."


class Untrusted(Failure):
    """An export, or one of its files, is not what the publisher's key has signed."""
