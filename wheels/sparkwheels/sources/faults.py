"""Saying what a failure was, and what it was about."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparkwheels.errors import Failure, Unreachable


class Gone(Unreachable):
    """The server answered, and said that it has no such thing."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` in front of the message of any failure in the block."""
    try:
        yield
    except Failure as error:
        error.message = f"{subject}: {error.message}"
        raise
