"""Find the compilers that are running in this container."""

from __future__ import annotations

import os
import time
from pathlib import Path

COMPILERS = {"nvcc", "cicc", "ptxas", "cudafe++", "nvlink", "cc1", "cc1plus", "ld"}
HUNG_SECONDS = 3600  # The slowest file of FlashInfer takes some minutes.


def running(proc: str = "/proc") -> list[str]:
    """Return their names. One that has run for so long that it must have hung does not count."""
    now, names = time.clock_gettime(time.CLOCK_BOOTTIME), set()
    for path in Path(proc).glob("[0-9]*/stat"):
        try:
            name, _, rest = path.read_text(errors="replace").partition("(")[2].rpartition(")")
        except OSError:
            continue  # It has just ended.
        state, *fields = rest.split()
        started = int(fields[18]) / os.sysconf("SC_CLK_TCK")
        if name in COMPILERS and state != "Z" and now - started < HUNG_SECONDS:
            names.add(name)
    return sorted(names)
