"""Tells a kernel's family, and the GPUs that it was written for, from its symbol."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from sparkwheels.audit.upstream import Family

_GUARD = re.compile(r"enable_sm(\d+)_to_sm(\d+)")
_MAINLOOP = re.compile(r"MainloopSm(90|100|120)")
_GENERATIONS = {"90": (90, 100), "100": (100, 120), "120": (120, 130)}


class KernelKind(NamedTuple):
    """A family's kernels, written for the GPUs from sm_`first` up to, not including, sm_`end`."""

    family: str
    first: int = 0
    end: int = 1000


class Classifier:
    def __init__(self, families: Mapping[str, Family]) -> None:
        self._families = families
        # Cache the results, since each architecture's image repeats the same symbols.
        self.classify = lru_cache(maxsize=4096)(self._classify)

    def _classify(self, symbol: str) -> KernelKind | None:
        for name, family in self._families.items():
            if all(re.search(mark, symbol) for mark in family.marks):
                # A CUTLASS kernel for another generation compiles to a stub, which is of no use.
                if guard := _GUARD.search(symbol):
                    return KernelKind(name, int(guard[1]), int(guard[2]))
                if mainloop := _MAINLOOP.search(symbol):
                    return KernelKind(name, *_GENERATIONS[mainloop[1]])
                return KernelKind(name)
        return None


NO_FAMILIES = Classifier({})
