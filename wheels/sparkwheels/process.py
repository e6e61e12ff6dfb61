"""The one way to run a program: an argv list, quiet on success."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from sparkwheels.errors import Failure

Argv = Sequence[str | Path]
TAIL_LINES = 12


class CommandFailed(Failure):
    def __init__(self, argv: Argv, status: int, output: str) -> None:
        self.status = status
        self.output = output
        tail = "\n".join(output.strip().splitlines()[-TAIL_LINES:])
        super().__init__(f"{Path(argv[0]).name} exited with status {status}:\n{tail}")


def quote(argv: Argv) -> str:
    return shlex.join(map(str, argv))


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float | None = None,
) -> str:
    """Return the program's stdout. `env` adds to this process's environment."""
    try:
        done = subprocess.run(
            argv,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=timeout,
        )
    except FileNotFoundError as error:
        raise Failure(f"{error.filename} was not found", f"Is {argv[0]} installed?") from error
    except subprocess.TimeoutExpired as error:
        raise CommandFailed(argv, 124, f"no answer within {timeout:g} s") from error
    if done.returncode:
        raise CommandFailed(argv, done.returncode, done.stderr or done.stdout)
    return done.stdout
