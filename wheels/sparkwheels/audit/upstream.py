"""What the audit is told about the projects that it audits. Their recipes declare it."""

from collections.abc import Mapping
from typing import NamedTuple


class Family(NamedTuple):
    """A kind of kernel that users know by name."""

    title: str
    marks: tuple[str, ...]  # Regular expressions, all of which the mangled symbol has.


class MatchedSet(NamedTuple):
    """Projects that work together only if their versions are equal."""

    name: str
    projects: tuple[str, ...]
    consequence: str


class KernelCache(NamedTuple):
    """A project whose wheel exists only to hold compiled kernels."""

    project: str
    if_empty: str  # What follows if it holds none, for the finding's message.


class Upstream(NamedTuple):
    families: Mapping[str, Family] = {}  # A kernel belongs to the first that matches.
    matched_sets: tuple[MatchedSet, ...] = ()
    kernel_caches: tuple[KernelCache, ...] = ()
    optional_cubins: Mapping[str, str] = {}  # Projects that may have no cubin for the GPU, and why.

    @staticmethod
    def merge(*parts: "Upstream") -> "Upstream":
        return Upstream(
            {name: family for part in parts for name, family in part.families.items()},
            tuple(each for part in parts for each in part.matched_sets),
            tuple(each for part in parts for each in part.kernel_caches),
            {name: why for part in parts for name, why in part.optional_cubins.items()},
        )


NO_UPSTREAM = Upstream()
