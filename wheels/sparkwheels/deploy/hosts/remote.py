"""Run our stand-alone scripts on hosts, which need nothing installed but Python."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sparkwheels.deploy.hosts.host import Host
from sparkwheels.engines.commands import EngineClient
from sparkwheels.util import process
from sparkwheels.util.errors import BadInput, Failure, raise_all
from sparkwheels.util.parallel import Done, Item
from sparkwheels.util.script_call import ScriptCall, loader

AGENT = Path(__file__).parents[1] / "containers" / "agent.py"
SSH_FAILED, NOT_FOUND = 255, 127
ANSWER_SECONDS = 400


def engine_client(host: Host, program: str, store: str = "") -> EngineClient:
    """Return a host's engine, as reached from here."""
    return EngineClient(program, host.command, store, ANSWER_SECONDS)


def python_command(host: Host) -> list[str]:
    """Return the command that carries out a `ScriptCall` on a host."""
    return host.command(loader(sys.executable if host.is_local else "python3"))


def call(
    host: Host,
    script: Path,
    function: str,
    timeout: float | None = ANSWER_SECONDS,
    **arguments: object,
) -> Any:
    """Call a function of a script on a host, and return its result."""
    try:
        return ScriptCall(script, function, arguments).run(python_command(host), timeout)
    except process.CommandFailed as error:
        hints = {
            SSH_FAILED: f"`ssh {host.destination} true` must need no prompt: see ssh-copy-id.",
            NOT_FOUND: f"Install python3 on {host}.",
        }
        raise Failure(
            f"{host} did not answer: {error.last_line}", hints.get(error.status)
        ) from error


def try_each(work: Callable[[Item], Done], items: Sequence[Item]) -> list[Done | Failure]:
    """Do `work` for all items at once, and return each result or failure. Bad input is raised."""

    def attempt(item: Item) -> Done | Failure:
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


def do_each(work: Callable[[Item], Done], items: Sequence[Item]) -> list[Done]:
    """Do `work` for all items at once, and raise all their failures together."""
    results = try_each(work, items)
    raise_all([result for result in results if isinstance(result, Failure)])
    return [result for result in results if not isinstance(result, Failure)]
