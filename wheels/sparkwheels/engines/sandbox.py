"""A directory in which steps run, with their progress on the screen and their output in a log."""

import re
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from sparkwheels.engines.base import Engine, Step
from sparkwheels.scripts import SCRIPTS
from sparkwheels.util import console, process, script_call
from sparkwheels.util.errors import Failure

# Ninja's way to show progress, which our own scripts follow.
NINJA_PROGRESS = re.compile(r"\[(\d+)/(\d+)\] ")
NOTICE = "sparkwheels: "  # How a script inside says something to the user.


class StepFailed(Failure):
    def __init__(self, message: str, hint: str, status: int) -> None:
        super().__init__(message, hint)
        self.status = status


def run_logged(engine: Engine, step: Step, label: str, log: Path) -> str:
    """Run a step, and return its last line of output. A brief step needs no label."""
    log.parent.mkdir(parents=True, exist_ok=True)
    tail: deque[str] = deque(maxlen=process.TAIL_LINES)
    bar = console.progress(label) if label else nullcontext(lambda done, total: None)
    with log.open("a", encoding="utf-8", buffering=1) as file, bar as advance:
        file.write(f"$ {process.quote(step.argv)}\n")

        def on_line(line: str) -> None:
            file.write(line)
            tail.append(line.rstrip())
            if match := NINJA_PROGRESS.match(line):
                advance(int(match[1]), int(match[2]))
            elif line.startswith(NOTICE):
                console.warn(line.removeprefix(NOTICE).rstrip())

        status = engine.run(step, on_line)
    if status:
        raise _explained(label or Path(step.argv[0]).name, status, log, "\n".join(tail))
    return tail[-1] if tail else ""


def _explained(label: str, status: int, log: Path, tail: str) -> StepFailed:
    from sparkwheels.explain import explain_file

    found = explain_file(log)
    cause = f"{found.evidence}\n{found.cause} {found.next_step}" if found else tail
    return StepFailed(f"{label} failed (status {status}):\n{cause}", f"Log: {log}", status)


@dataclass(frozen=True)
class Sandbox:
    engine: Engine
    root: Path
    log: Path
    env: Mapping[str, str] = field(default_factory=dict)
    readable: Mapping[str, Path] = field(default_factory=dict)
    writable: Mapping[str, Path] = field(default_factory=dict)
    network: bool = False
    gpu: bool = False
    memory: int | None = None

    def path(self, name: str = "") -> str:
        """Return where a step finds `name`: something in the root, or a mount."""
        return str(self.engine.view(self.root) / name)

    def script(self, file: Path) -> str:
        """Return where a step finds a file of this package. See `util.script_call`."""
        return self.path(script_call.mounted_path(file))

    def adding(
        self,
        env: Mapping[str, str] | None = None,
        readable: Mapping[str, Path] | None = None,
        writable: Mapping[str, Path] | None = None,
    ) -> Self:
        return replace(
            self,
            env={**self.env, **(env or {})},
            readable={**self.readable, **(readable or {})},
            writable={**self.writable, **(writable or {})},
        )

    def step(self, argv: Sequence[str]) -> Step:
        for name in ("home", "tmp"):
            (self.root / name).mkdir(parents=True, exist_ok=True)
        env = {
            "HOME": self.path("home"),
            "TMPDIR": self.path("tmp"),
            "USER": "builder",  # The user's id has no name in a container.
            "LC_ALL": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            **self.env,
        }
        readable = {script_call.PACKAGE_MOUNT: script_call.PACKAGE, **self.readable}
        return Step(
            argv, self.root, env, readable, self.writable, self.network, self.gpu, self.memory
        )

    def run(self, label: str, *argv: str) -> str:
        """Run a step, and return its last line of output."""
        started = time.time()
        try:
            try:
                return run_logged(self.engine, self.step(argv), label, self.log)
            except StepFailed:
                if not self._repair_bytecode(since=started):
                    raise
            console.warn("cached bytecode was damaged, as by a full disk; trying again")
            self.log.unlink(missing_ok=True)  # So that a later failure is not blamed on this one.
            return run_logged(self.engine, self.step(argv), label, self.log)
        except StepFailed as failure:
            failure.hint = f"{failure.hint}\nShell in that environment: sh {self._save_shell()}"
            raise

    def _repair_bytecode(self, since: float) -> bool:
        """Delete damaged files from the bytecode cache, and say whether there were any."""
        folder = self.env.get("PYTHONPYCACHEPREFIX")
        if not folder or self.engine.stopped:
            return False
        # With -I, Python does not read that cache itself.
        argv = ["python3", "-IB", self.script(SCRIPTS / "check_bytecode.py"), folder, str(since)]
        output: list[str] = []
        self.engine.run(self.step(argv), output.append)
        return "repaired\n" in output

    def _save_shell(self) -> str:
        script = self.log.with_suffix(".sh")
        argv = self.engine.command(self.step(["bash", "--norc"]), interactive=True)
        script.write_text(f"exec {process.quote(argv)}\n")
        return process.quote([script])
