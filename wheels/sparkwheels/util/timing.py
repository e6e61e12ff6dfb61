"""Keep track of where a task's time goes."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)  # By phase, in their order.
        self._last = time.monotonic()
        self._lock = threading.Lock()

    def lap(self, phase: str) -> None:
        """Count the time since the last lap towards `phase`."""
        with self._lock:
            now = time.monotonic()
            self.seconds[phase] += now - self._last
            self._last = now

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """Count the block's time, and none before it, towards `phase`."""
        self._last = time.monotonic()
        yield
        self.lap(phase)
