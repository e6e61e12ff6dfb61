"""How many compilers may run, and in how much memory."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sparkwheels.util.errors import BadInput
from sparkwheels.util.numbers import whole_number

GIB = 1 << 30
UNITS = {"m": 1 << 20, "g": GIB, "t": 1 << 40}
MIN_MEMORY = GIB
RESERVE_SHARE = 0.1  # Left to the desktop, and to a model that grows while it is served.
RESERVE_AT_LEAST = 2 * GIB
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Budget:
    jobs: int
    memory: int

    @classmethod
    def choose(cls, jobs: str = "", memory: str = "") -> Self:
        """Return the budget that --jobs and --memory ask for.

        The default is every core, and the free memory less a reserve.
        """
        cores = whole_number("--jobs", jobs, 1) if jobs else len(os.sched_getaffinity(0))
        return cls(cores, parse_memory(memory) if memory else spare_memory())


def parse_memory(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([mgt])i?b?)?", text.strip().lower())
    size = int(float(match[1]) * UNITS[match[2] or "g"]) if match else 0
    if not MIN_MEMORY <= size < 1 << 50:
        raise BadInput(f"--memory is {text!r}", "Give a size of 1G or more, like 64G.")
    return size


def spare_memory() -> int:
    fields = dict(re.findall(r"(\w+): +(\d+) kB", Path("/proc/meminfo").read_text()))
    total, available = (int(fields[name]) << 10 for name in ("MemTotal", "MemAvailable"))
    limits = [path.read_text().strip() for path in map(Path, CGROUP_LIMITS) if path.exists()]
    total = min([total, *(int(limit) for limit in limits if limit.isdecimal())])
    reserve = max(RESERVE_AT_LEAST, int(total * RESERVE_SHARE))
    return max(min(available, total) - reserve, MIN_MEMORY)
