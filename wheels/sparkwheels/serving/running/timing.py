"""Keep track of where a start's time goes."""

import threading
import time
from collections import defaultdict

# The lines of vLLM's log that end a phase.
PHASE_ENDS = {
    "Starting to load model": "imports and set-up",
    "Loading model from scratch": "imports and set-up",
    "Model loading took": "weights",
    "torch.compile took": "torch.compile",
    "torch.compile takes": "torch.compile",
    "init engine (profile": "kernels and CUDA graphs",
}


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

    def read(self, line: str) -> None:
        """End a phase, if this new line of vLLM's log says that one is over."""
        for text, phase in PHASE_ENDS.items():
            if text in line:
                self.lap(phase)
