"""What every engine does: run a step in a directory, and never let it outlive this process."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sparkwheels.util import process, urls
from sparkwheels.util.frozen import Frozen

# Every step's stdin is a pipe that only this process can write to. However we end, even by SIGKILL,
# the pipe closes and the step stops itself; the engines' own signal forwarding promises less.
TETHER = (
    "sh",
    "-c",
    'trap "exit 143" TERM; exec 3<&0; (read -r _ <&3; kill -TERM 0) >/dev/null 2>&1 &'
    ' "$@" 3<&- & wait $!',
    "sh",
)


class Toolchain(Frozen):
    """What an engine compiles with, as `scripts/probe.py` reports it."""

    system: str
    executable: str
    python: str
    glibc: str
    compiler: str
    ccache: bool
    packages: dict[str, str]  # Those of the system's Python, for a base that provides torch.


@dataclass(frozen=True)
class Step:
    argv: Sequence[str]
    root: Path  # The working directory. Each mount appears in it under its name.
    env: Mapping[str, str] = field(default_factory=dict)
    readable: Mapping[str, Path] = field(default_factory=dict)
    writable: Mapping[str, Path] = field(default_factory=dict)
    network: bool = False
    gpu: bool = False
    memory: int | None = None


class Engine(ABC):
    name: str
    toolchain: Toolchain
    base: str  # What it really builds on: an image's reference, "bootstrap" or "host".
    is_emulated = False  # Whether it builds for another CPU than this machine's.

    def __init__(self) -> None:
        reading, writing = os.pipe()
        self._tether, self._held = os.fdopen(reading), os.fdopen(writing, "w")
        self.stopped = False

    @property
    def has_native_tools(self) -> bool:
        """Whether it is emulated, but has native compilers. Asking may download them."""
        return False

    @property
    def script_python(self) -> str:
        """The fastest Python for our scripts that need only the standard library."""
        return self.toolchain.executable

    @abstractmethod
    def view(self, root: Path) -> Path:
        """Return the path at which a step sees its root."""

    @abstractmethod
    def search_path(self) -> str:
        """Return the PATH that a step has unless it sets one."""

    @abstractmethod
    def command(self, step: Step, *, interactive: bool = False) -> list[str]:
        """Put the step's mounts in place, and return the argv that runs it."""

    def run(self, step: Step, on_line: Callable[[str], None]) -> int:
        """Run a step to its end, handing over each line of its output."""
        with process.start(
            self.command(step),
            env={**os.environ, **urls.with_passwords(step.env)},  # The command only names them.
            stdin=self._tether,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as child:
            assert child.stdout is not None
            try:
                for line in child.stdout:
                    on_line(line)
            except BaseException:
                self.stop()
                child.communicate()
                raise
        return child.returncode

    def stop(self) -> None:
        """End every step, running or still to come."""
        self.stopped = True
        self._held.close()
