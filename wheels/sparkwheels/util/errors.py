"""The ways in which a task can fail. Each says what happened and, where it can, what to do next."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class Failure(Exception):
    """The work or a check failed."""

    exit_status = 1

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return self.message


class BadInput(Failure):
    """A flag, variable or file that the user gave is wrong."""

    exit_status = 2


class Unreachable(Failure):
    """Something that a build needs is not in the vault, and cannot be downloaded."""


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


def root_cause(error: BaseException) -> BaseException:
    """Return the exception that started a chain."""
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return error


def raise_all(failures: Sequence[Failure]) -> None:
    """Raise several failures as one, so that users fix them in one go. Does nothing for none."""
    if not failures:
        return
    if len(failures) == 1:
        raise failures[0]
    # Use their closest common class, skipping any whose constructor needs other arguments.
    kind = next(
        kind
        for kind in type(failures[0]).__mro__
        if issubclass(kind, Failure)
        and kind.__init__ is Failure.__init__
        and all(isinstance(failure, kind) for failure in failures)
    )
    messages = dict.fromkeys(failure.message for failure in failures)
    hints = dict.fromkeys(failure.hint for failure in failures if failure.hint)
    raise kind("\n".join(messages), "\n".join(hints) or None)


def suggest(wrong: str, known: Iterable[str]) -> str:
    """Return a hint that names the nearest known word, or else all of them."""
    words = sorted(known)
    if nearest := get_close_matches(wrong.lower(), words, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(words)}." if words else "There are none."
