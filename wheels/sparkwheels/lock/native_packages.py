"""Replace the programs of aarch64 wheels, such as nvcc, with their x86_64 builds.

An emulated builder runs those at full speed. Each comes from the same locked version, and nvcc
compiles for the CPU of its host compiler, so the code is what a Spark would compile.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from sparkwheels import sources
from sparkwheels.core import wheelfile
from sparkwheels.core.pins import PackageFile, PackagePin
from sparkwheels.util.errors import Failure

WITH_PROGRAMS = ("cmake", "ninja", "nvidia-cuda-cuobjdump", "nvidia-cuda-nvcc", "nvidia-nvvm")


def x86_twins(pins: Iterable[object], python: str) -> dict[PackageFile, PackageFile]:
    """Map the aarch64 wheels that hold such programs to their x86_64 builds."""
    twins = {}
    for pin in pins:
        if isinstance(pin, PackagePin) and pin.name in WITH_PROGRAMS:
            with suppress(Failure):  # Without a twin, the program is emulated.
                own = sources.select_wheel(pin, "aarch64", python)
                twins[own] = sources.select_wheel(pin, "x86_64", python)
    return twins


def replace_programs(environment: Path, wheel: Path) -> None:
    """Put a wheel's executables in place of those that are installed in an environment."""
    [site_packages] = environment.glob("lib/python*/site-packages")
    for name, content in wheelfile.members(wheel).items():
        member = PurePosixPath(name)
        if member.parent.name == "bin":
            installed = site_packages / member
        elif member.parent.match("*.data/scripts"):
            installed = environment / "bin" / member.name
        else:
            continue
        if installed.exists() and wheelfile.read(content).startswith(b"\x7fELF"):
            installed.unlink()  # It is a hard link, which other environments share.
            wheelfile.extract({installed.name: content}, installed.parent)
