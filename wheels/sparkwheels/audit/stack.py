"""The system on which a set of wheels runs: its CUDA version and its system packages."""

from typing import NamedTuple


class Stack(NamedTuple):
    """By default, a Spark's own system."""

    cuda: int = 13  # The major version, where the set does not tell it.
    apt: tuple[str, ...] = ("g++", "ibverbs-providers", "libnuma1", "librdmacm1")
    custom_base: bool = False  # Another base image may hold any library, so only CUDA's is checked.


SPARK = Stack()
