"""Run our stand-alone scripts on hosts, which need nothing installed but Python."""

import json
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sparkwheels.deploy.hosts.host import Host
from sparkwheels.util import process
from sparkwheels.util.errors import BadInput, Failure, raise_all

# Runs the script that is on the first line of stdin, without the current directory on the path.
BOOTSTRAP = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "import json; exec(json.loads(sys.stdin.buffer.readline()))"
)
AGENT = Path(__file__).parents[1] / "containers" / "agent.py"
SSH_FAILED, NOT_FOUND = 255, 127
ANSWER_SECONDS = 400

Item = TypeVar("Item")
Result = TypeVar("Result")


def python_command(host: Host) -> list[str]:
    """Return the command that runs a script from stdin on a host."""
    return host.command([sys.executable if host.is_local else "python3", "-c", BOOTSTRAP])


def script_input(script: Path, request: object) -> str:
    """Return what BOOTSTRAP needs on stdin to run `script` with `request`."""
    return f"{json.dumps(script.read_text(encoding='utf-8'))}\n{json.dumps(request)}\n"


def last_json(output: str) -> Any:
    """Parse a script's answer. The shell's start-up files may have printed something before it."""
    try:
        return json.loads(output.rstrip().rpartition("\n")[2])
    except ValueError:
        raise Failure(f"expected an answer from Python, and got {output[-200:]!r}") from None


def call(
    host: Host,
    script: Path,
    function: str,
    timeout: float | None = ANSWER_SECONDS,
    **arguments: object,
) -> Any:
    """Call a function of a script on a host, and return its result."""
    request = script_input(script, [function, arguments])
    try:
        return last_json(process.run(python_command(host), stdin=request, timeout=timeout))
    except process.CommandFailed as error:
        reason = error.output.strip().rpartition("\n")[2]
        hints = {
            SSH_FAILED: f"`ssh {host.destination} true` must need no prompt: see ssh-copy-id.",
            NOT_FOUND: f"Install python3 on {host}.",
        }
        raise Failure(f"{host} did not answer: {reason}", hints.get(error.status)) from error


def try_each(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result | Failure]:
    """Do `work` for all items at once, and return each result or failure. Bad input is raised."""

    def attempt(item: Item) -> Result | Failure:
        try:
            return work(item)
        except BadInput:
            raise
        except Failure as failure:
            return failure

    pool = ThreadPoolExecutor(len(items) or 1)
    try:
        return list(pool.map(attempt, items))
    finally:
        pool.shutdown(wait=False)


def do_each(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Do `work` for all items at once, and raise all their failures together."""
    results = try_each(work, items)
    raise_all([result for result in results if isinstance(result, Failure)])
    return [result for result in results if not isinstance(result, Failure)]
