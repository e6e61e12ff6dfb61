"""Running another CPU's containers under QEMU: whether this machine can, and what they need."""

import errno
import os
import struct
import subprocess
import tempfile
from pathlib import Path

from sparkwheels.core.platforms import Cpu
from sparkwheels.util import files
from sparkwheels.util.errors import Failure

# With QEMU's default CPU, emulating pointer authentication makes Python start six times slower.
ARM_VARIABLES = {"QEMU_CPU": "neoverse-n1"}
NEOVERSE_N1 = (
    "Features\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    "CPU variant\t: 0x4\nCPU part\t: 0xd0c\nCPU revision\t: 1\n"
)
SLOWDOWN = 8  # Of a compiler or of Python, under QEMU.
INSTALL_HINT = (
    "Run `sudo apt install qemu-user-static binfmt-support`, or your system's equivalent."
)
BINFMT = Path("/proc/sys/fs/binfmt_misc")

# Each CPU's number in an ELF header, and its machine code for exit(0).
_EXIT_PROGRAMS: dict[Cpu, tuple[int, str]] = {
    "aarch64": (183, "000080d2 a80b80d2 010000d4"),
    "x86_64": (62, "31ff b83c000000 0f05"),
}


def require_emulator(cpu: Cpu) -> None:
    """Fail unless a container on this machine can run programs for `cpu`."""
    if not _kernel_runs(cpu):
        raise Failure(f"this machine cannot run programs for {cpu}", INSTALL_HINT)
    # Without the flag F, the kernel looks for QEMU inside the container.
    entry = BINFMT / f"qemu-{cpu}"
    if entry.exists() and "F" not in entry.read_text().partition("flags:")[2].split("\n")[0]:
        raise Failure(f"this machine's QEMU for {cpu} does not work in containers", INSTALL_HINT)


def variables(cpu: Cpu) -> dict[str, str]:
    """Return the variables for QEMU. A machine that needs none ignores them."""
    return ARM_VARIABLES if cpu == "aarch64" else {}


def arm_cpuinfo(folder: Path) -> Path:
    """Return a file to mount as /proc/cpuinfo. torch for aarch64 crashes on an x86_64 host's."""
    path = folder / "cpuinfo"
    if not path.exists():
        cores = range(os.cpu_count() or 1)
        files.write_text(path, "".join(f"processor\t: {n}\n{NEOVERSE_N1}\n" for n in cores))
    return path


def _kernel_runs(cpu: Cpu) -> bool:
    """Try a tiny program, since the list of emulators is not visible from everywhere."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "exit")
        program.write_bytes(_exit_program(cpu))
        program.chmod(0o700)
        try:
            return subprocess.run([program], capture_output=True).returncode == 0
        except OSError as error:
            return error.errno != errno.ENOEXEC  # Any other error says nothing about QEMU.


def _exit_program(cpu: Cpu) -> bytes:
    """Return the smallest ELF executable: its header, one segment, and the code."""
    machine, code = _EXIT_PROGRAMS[cpu]
    address, headers = 0x400000, 64 + 56
    size = headers + len(bytes.fromhex(code))
    identity, executable, load, read_and_run = b"\x7fELF\x02\x01\x01", 2, 1, 5
    header = struct.pack(
        "<16sHHIQQ12xHHH6x", identity, executable, machine, 1, address + headers, 64, 64, 56, 1
    )
    segment = struct.pack("<IIQQQQQQ", load, read_and_run, 0, address, address, size, size, 1 << 16)
    return header + segment + bytes.fromhex(code)
