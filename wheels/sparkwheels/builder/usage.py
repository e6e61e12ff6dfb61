"""Measure the time and memory of a build's compiles, and save them to schedule later builds."""

import json
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Self

from sparkwheels.core.home import Home
from sparkwheels.util import files
from sparkwheels.util.frozen import Frozen

REPORT = "compiles.jsonl"
CCACHE_LOG = "ccache.log"
REAL_COMPILE_SECONDS = 2.0  # Anything quicker may have been a cache hit.


class Compile(Frozen):
    """One run of a compiler, as the launcher reports it."""

    file: str
    memory: int
    seconds: float
    killed: bool
    start: float
    end: float


@dataclass(frozen=True)
class Usage:
    compiles: tuple[Compile, ...] = ()
    hits: int = 0
    misses: int = 0

    @classmethod
    def read(cls, root: Path) -> Self:
        report, log = (_lines(root / name) for name in (REPORT, CCACHE_LOG))
        counts = Counter(log)
        hits = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]
        return cls(tuple(map(Compile.model_validate_json, report)), hits, counts["cache_miss"])

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.compiles + other.compiles, self.hits + other.hits, self.misses + other.misses
        )

    @property
    def cpu_seconds(self) -> float:
        return sum(compile.seconds for compile in self.compiles)

    @property
    def wall_seconds(self) -> float:
        """The time from the first compiler's start to the last one's end."""
        moments = [moment for c in self.compiles for moment in (c.start, c.end)]
        return max(moments, default=0) - min(moments, default=0)

    @property
    def peak_memory(self) -> int:
        """An upper bound on memory use, counting each compiler at its peak for its whole run."""
        changes = [(c.start, c.memory) for c in self.compiles]
        changes += [(c.end, -c.memory) for c in self.compiles]
        return max(accumulate(change for _, change in sorted(changes)), default=0)

    def slowest(self, count: int) -> list[Compile]:
        real = (c for c in self.compiles if c.seconds >= REAL_COMPILE_SECONDS)
        return sorted(real, key=lambda compile: -compile.seconds)[:count]


def known_costs(home: Home) -> dict[str, tuple[int, float]]:
    """Return each object file's memory and CPU seconds from its last compile on this host."""
    try:
        costs = json.loads((home.cache / "costs.json").read_text())
        return {file: (memory, seconds) for file, (memory, seconds) in costs.items()}
    except (OSError, ValueError):
        return {}


def save_costs(home: Home, usage: Usage) -> None:
    real = (c for c in usage.compiles if c.seconds >= REAL_COMPILE_SECONDS and not c.killed)
    add_costs(home, {c.file: (c.memory, round(c.seconds, 1)) for c in real})


def add_costs(home: Home, costs: dict[str, tuple[int, float]]) -> None:
    if costs:
        with home.exclusive("costs", "recording what compiles cost"):
            files.write_text(home.cache / "costs.json", json.dumps(known_costs(home) | costs))


def _lines(path: Path) -> list[str]:
    """Return a file's whole lines. A build that was killed may have left a part of one."""
    return path.read_text().split("\n")[:-1] if path.exists() else []
