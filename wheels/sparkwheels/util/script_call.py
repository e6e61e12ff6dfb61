"""Get our scripts to where they run. There are two transports, and the place decides which.

Another host, or a container that is already running, cannot mount our files. There a `ScriptCall`
sends the script and its arguments as one line of JSON, so that neither shows in `ps`. The script
may import only what that Python has, and needs no `__main__` block.

A step in a `Sandbox` has this package mounted, and runs the file at `mounted_path`. Its scripts
must be files: ninja starts the compiler launcher, smoke checks import their neighbours, and stdin
is taken by the pipe that stops the step. An image's layer mounts only the scripts that it runs,
because its tag hashes them.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparkwheels.util import process
from sparkwheels.util.errors import Failure

PACKAGE = Path(__file__).resolve().parents[1]
PACKAGE_MOUNT = "tool"
# The line comes first on stdin. A detached container has no stdin, and gets it in this variable.
VARIABLE = "SPARKWHEELS_CALL"
_LOADER = (
    "import sys; sys.path[:] = filter(None, sys.path); import json, os; "  # Not the working folder.
    f'line = os.environ.pop("{VARIABLE}", "") or sys.stdin.buffer.readline(); '
    'source, name, arguments = json.loads(line); scope = {"__name__": "__main__"}; '
    "exec(source, scope); answer = scope[name](**arguments); print(); print(json.dumps(answer))"
)


def mounted_path(file: Path) -> str:
    """Return the path of one of this package's files, relative to a step's root."""
    return f"{PACKAGE_MOUNT}/{file.relative_to(PACKAGE)}"


def loader(*python: str) -> list[str]:
    """Return the command that carries out a call. `python` is the interpreter and its flags."""
    return [*(python or ["python3"]), "-c", _LOADER]


@dataclass(frozen=True)
class ScriptCall:
    script: Path
    function: str
    arguments: Mapping[str, object] = field(default_factory=dict)

    @property
    def line(self) -> str:
        """What the loader reads. The function can read whatever follows it on stdin."""
        source = self.script.read_text(encoding="utf-8")
        return json.dumps([source, self.function, self.arguments]) + "\n"

    def run(self, command: Sequence[str], timeout: float | None = None) -> Any:
        """Give the call to a command that runs the loader, and return the function's result."""
        output = process.run(command, stdin=self.line, timeout=timeout)
        try:
            # A shell's start-up files may have printed something before the answer.
            return json.loads(output.rstrip().rpartition("\n")[2])
        except ValueError:
            raise Failure(f"expected an answer from Python, and got {output[-200:]!r}") from None
