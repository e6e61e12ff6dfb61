"""The GPU that a release is for. All that the project assumes about a Spark's GB10 is here."""

from collections.abc import Iterable
from dataclasses import dataclass

from sparkwheels.core.platforms import Arch


@dataclass(frozen=True)
class Device:
    name: str
    arch: Arch
    driver: int  # The oldest that its machines commonly have.
    memory: int  # In bytes, like the next field.
    shared_memory_per_block: int
    multiprocessors: int
    has_unified_memory: bool  # The CPU's processes and the page cache use the same memory.

    def has_capability(self, capability: str) -> bool:
        """Say whether a compute capability, as nvidia-smi prints it, is this device's."""
        return capability == f"{self.arch.major}.{self.arch.minor}"


GB10 = Device(
    name="NVIDIA GB10",
    arch=Arch(12, 1, "a"),
    driver=580,
    memory=121 << 30,
    shared_memory_per_block=99 << 10,
    multiprocessors=48,
    has_unified_memory=True,
)


def device_for(archs: Iterable[Arch]) -> Device | None:
    """Return the device that runs code for these archs, or None if we know of none.

    An arch alone does not tell a GPU's memory: the H100 and the H200 are both 9.0.
    """
    return GB10 if any(arch.runs_on(GB10.arch) for arch in archs) else None
