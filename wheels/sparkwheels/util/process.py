"""The one way to run a program: an argv list, quiet on success."""

import logging
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from sparkwheels.util.errors import Failure

Argv = Sequence[str | Path]
TAIL_LINES = 12
log = logging.getLogger(__name__)


class CommandFailed(Failure):
    def __init__(self, argv: Argv, status: int, output: str, stdout: str = "") -> None:
        self.status = status
        self.output = output  # Its stderr, or else its stdout.
        self.stdout = stdout
        self.last_line = output.strip().rpartition("\n")[2]
        tail = "\n".join(output.strip().splitlines()[-TAIL_LINES:])
        super().__init__(f"{Path(argv[0]).name} exited with status {status}:\n{tail}")


def quote(argv: Argv) -> str:
    return shlex.join(map(str, argv))


def start(argv: Argv, **options: Any) -> "subprocess.Popen[Any]":
    """Start a program, with the options of `subprocess.Popen`. --debug shows the command."""
    log.debug("$ %s", quote(argv))
    try:
        return subprocess.Popen(argv, **options)
    except FileNotFoundError as error:
        raise Failure(f"{error.filename} was not found", f"Is {argv[0]} installed?") from error


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str | None] | None = None,
    stdin: str | IO[bytes] = "",
    timeout: float | None = None,
) -> str:
    """Run a program to its end, and return its stdout with line ends and stray bytes intact.

    `env` changes this process's environment; a value of None removes the variable.
    """
    changed = {**os.environ, **(env or {})}
    variables = {name: value for name, value in changed.items() if value is not None}
    text = stdin.encode(errors="surrogateescape") if isinstance(stdin, str) else None
    pipe = subprocess.PIPE
    source = stdin if text is None else pipe
    with start(argv, cwd=cwd, env=variables, stdin=source, stdout=pipe, stderr=pipe) as child:
        try:
            output, errors = child.communicate(text, timeout)
        except subprocess.TimeoutExpired as error:
            raise CommandFailed(argv, 124, f"no answer within {timeout:g} s") from error
        finally:
            child.kill()
    stdout = output.decode(errors="surrogateescape")
    if child.returncode:
        said = (errors or output).decode(errors="replace")
        raise CommandFailed(argv, child.returncode, said, stdout)
    return str(stdout)
