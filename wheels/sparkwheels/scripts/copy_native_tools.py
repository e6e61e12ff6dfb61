"""Copy the x86_64 programs that compile for aarch64 into a folder: copy_native_tools.py FOLDER.

It runs on an amd64 Debian with the cross compiler. The folder is laid out like a root file system,
to be mounted over an arm64 Debian's. It holds no header and no library for aarch64, only links to
the arm64 system's own, so those cannot differ from what a Spark would compile against.
"""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

TARGET = "aarch64-linux-gnu"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
PYTHON_PREFIX = f"{LIBRARIES}/python"
PYTHON = f"{PYTHON_PREFIX}/bin/python3"
COMPILERS = ("cpp", "g++", "gcc")
BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "strip")
# The arm64 system has none of these folders, so each can be mounted whole.
FOLDERS = (LIBRARIES, "lib64", "usr/lib/gcc-cross", "usr/libexec/gcc-cross", f"usr/{TARGET}")


def copy(source: Path | str, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, destination)


def link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def copy_programs(root: Path) -> None:
    names = [f"{TARGET}-{name}" for name in (*COMPILERS, *BINUTILS)]
    for name in (*names, "ccache", "dash"):
        program = Path("/usr/bin", name).resolve()  # Both systems link to the same real name.
        copy(program, root / "usr/bin" / program.name)
    shutil.copytree("/usr/libexec/gcc-cross", root / "usr/libexec/gcc-cross")
    copy(sys.executable, root / PYTHON)
    standard_library = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(standard_library, root / PYTHON_PREFIX / "lib" / standard_library.name)
    copy("/lib64/ld-linux-x86-64.so.2", root / "lib64/ld-linux-x86-64.so.2")
    for library in Path("/", LIBRARIES).glob("*.so*"):
        if library.is_symlink():
            link(root / LIBRARIES / library.name, library.resolve().name)
        else:
            copy(library, root / LIBRARIES / library.name)


def link_to_the_arm64_system(root: Path) -> None:
    """Lead the places where the cross compiler looks to those where the native one does."""
    version = subprocess.check_output([f"{TARGET}-g++", "-dumpversion"], text=True).strip()
    link(root / "usr/lib/gcc-cross" / TARGET, f"/usr/lib/gcc/{TARGET}")
    headers = f"usr/{TARGET}/include/c++/{version}"
    link(root / headers / TARGET, f"/usr/include/{TARGET}/c++/{version}")
    for entry in Path("/", headers).iterdir():
        if entry.name != TARGET:
            link(root / headers / entry.name, f"/usr/include/c++/{version}/{entry.name}")


if __name__ == "__main__":
    copy_programs(Path(sys.argv[1]))
    link_to_the_arm64_system(Path(sys.argv[1]))
