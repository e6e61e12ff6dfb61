"""Objects that take the place of hardware, and of compiled code."""

from collections.abc import Callable, Iterator
from typing import Any, Self


class Inert:
    """Accepts any use and does nothing.

    A MagicMock would keep the arguments of each call, and their tensors would count as memory.
    """

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> "Inert":
        if name.startswith("__"):
            raise AttributeError(name)
        return Inert()

    def __call__(self, *args: Any, **kwargs: Any) -> "Inert":
        return Inert()

    def __getitem__(self, key: Any) -> "Inert":
        return Inert()

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __index__(self) -> int:
        return 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


def returning(value: Any) -> Callable[..., Any]:
    """Return a function that accepts any arguments and gives `value`."""
    return lambda *args, **kwargs: value
