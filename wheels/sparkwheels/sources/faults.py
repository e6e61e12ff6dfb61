"""Saying what a failure was about."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparkwheels.errors import Failure


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` in front of the message of any failure in the block."""
    try:
        yield
    except Failure as error:
        error.message = f"{subject}: {error.message}"
        raise
