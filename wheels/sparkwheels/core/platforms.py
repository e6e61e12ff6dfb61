"""What a build is for: the GPU architecture, and the CPU, Python and glibc."""

import platform
import re
from typing import Literal, NamedTuple, Self

from sparkwheels.util.errors import BadInput

Cpu = Literal["aarch64", "x86_64"]
PLATFORMS: dict[Cpu, str] = {"aarch64": "linux/arm64", "x86_64": "linux/amd64"}
PYTHONS = ("3.11", "3.12", "3.13")


class Arch(NamedTuple):
    """A compute capability. The suffix is "a" (this GPU only), "f" (its family) or empty."""

    major: int
    minor: int
    suffix: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read "12.1a", "sm_121a" or "sm121a"."""
        match = re.fullmatch(r"(?:sm_?)?([7-9]|1[0-9])\.?([0-9])([af]?)", text.strip().lower())
        if not match:
            raise ValueError(f"{text!r} is not a GPU architecture; write it like 12.1a or sm_121a")
        return cls(int(match[1]), int(match[2]), match[3])

    @property
    def sm(self) -> str:
        return f"sm_{self.major}{self.minor}{self.suffix}"

    def runs_on(self, gpu: "Arch", *, ptx: bool = False) -> bool:
        """Say whether `gpu` can load machine code, or else PTX, that was compiled for this arch.

        A `gpu` with the suffix f stands for its whole family, which no `a` code serves.
        """
        if self.suffix == "a":
            return self[:2] == gpu[:2] and gpu.suffix != "f"
        if ptx and not self.suffix:
            return self[:2] <= gpu[:2]
        return self.major == gpu.major and self.minor <= gpu.minor

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}"


def parse_archs(text: str) -> tuple[Arch, ...]:
    """Parse a list such as "12.1a, 9.0a", and sort it."""
    words = re.split(r"[\s,;]+", text.strip())
    return tuple(sorted({Arch.parse(word) for word in words}))


def is_only_for(python: str, filename: str) -> bool:
    """Say whether a wheel is built for this version of Python, and for no other."""
    tag = f"cp{python.replace('.', '')}"
    return f"-{tag}-{tag}-" in filename


def parse_cpu(name: str = "") -> Cpu:
    """Return the CPU that a --platform value names, or this machine's if it is empty."""
    wanted = name.strip().lower() or platform.machine()
    for cpu, docker_name in PLATFORMS.items():
        if wanted in (cpu, docker_name, docker_name.removeprefix("linux/"), f"linux/{cpu}"):
            return cpu
    raise BadInput(f"unknown platform {wanted!r}", "Use linux/arm64 or linux/amd64.")
