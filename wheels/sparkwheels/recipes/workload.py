"""What a recipe expects its build to cost. docs/benchmarks.md says how the figures were taken."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

GB = 10**9


@dataclass(frozen=True)
class Compiles:
    """A batch of files for a compiler."""

    files: int = 0
    cpu_seconds: float = 0
    memory: int = 0  # Of the most demanding file.

    @classmethod
    def of(cls, costs: Iterable[tuple[int, float]]) -> "Compiles":
        """Add up files, given each one's memory and seconds."""
        return sum((cls(1, seconds, memory) for memory, seconds in costs), cls())

    def __add__(self, other: "Compiles") -> "Compiles":
        return Compiles(
            self.files + other.files,
            self.cpu_seconds + other.cpu_seconds,
            max(self.memory, other.memory),
        )


@dataclass(frozen=True)
class Workload:
    compiles: Compiles | None = Compiles()  # None if the recipe cannot tell.
    in_parts: Compiles = Compiles()  # More files, which `Recipe.parts` can count exactly.
    seconds: float = 10  # For all but compilers: unpacking, and writing the wheel.
    disk: int = GB // 10  # For its tree, its objects and its wheel.
    repacks: bool = False  # Whether its binaries come from a published wheel.


def repack_workload(ptx: str, fatbins: int) -> Workload:
    """Return the cost of repacking a published wheel, in which `ptx` acts on so many fatbins."""
    work = Workload(seconds=15, disk=GB, repacks=True)
    if ptx == "native" and fatbins:
        return replace(work, in_parts=Compiles(fatbins, 25 * fatbins, GB // 2))
    return replace(work, seconds=work.seconds + 0.4 * fatbins) if ptx == "jit" else work
