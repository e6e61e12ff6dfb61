"""Runs checks, so that one that crashes or hangs stops no other."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from sparkwheels.recipes.doctor import CheckResult, Status
from sparkwheels.util.errors import Failure

T = TypeVar("T")
P = ParamSpec("P")


@dataclass(frozen=True)
class HostCheck:
    host: str | None  # None for a check of the index, or of the nodes together.
    name: str
    status: Status
    detail: str
    hint: str | None


def run_check(host: str | None, name: str, check: Callable[[], CheckResult]) -> HostCheck:
    try:
        result = check()
    except Exception as error:
        result = failed(error)
    return HostCheck(host, name, *result)


def failed(error: Exception) -> CheckResult:
    if isinstance(error, Failure):
        return CheckResult("failed", error.message, error.hint)
    return CheckResult("failed", f"this check broke: {type(error).__name__}: {error}")


def in_background(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """Run `work` in a daemon thread. A pool's threads would delay the program's exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
