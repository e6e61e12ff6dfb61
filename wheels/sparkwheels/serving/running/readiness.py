"""Follow a new server's logs until it is ready for clients. If it fails or stalls, say why."""

import re
import sys
import time
from contextlib import suppress

from sparkwheels.deploy.containers.detached import Container, following_logs
from sparkwheels.deploy.hosts import remote
from sparkwheels.explain import explain_nodes
from sparkwheels.scripts import SCRIPTS
from sparkwheels.scripts.api_client import COMPLETIONS
from sparkwheels.serving.running import status, stop
from sparkwheels.serving.running.servers import Server
from sparkwheels.serving.running.status import ProbeResult
from sparkwheels.util import console
from sparkwheels.util.errors import Failure
from sparkwheels.util.script_call import ScriptCall
from sparkwheels.util.timing import Stopwatch

POLL_SECONDS = 2
ANSWER_SECONDS = 60
QUIET_SECONDS = 30  # After so long without progress, look for compilers.
MOST_SERVER_ERRORS = 3
BUSY = (408, 429, 503)
LAST_LINES = 8
# What differs between repeats of one message: the time, and a client's port.
_VARYING = r"\d\d:\d\d:\d\d[.,\d]*|(?<=\d):\d{4,5}\b"
_NO_PROBE = "--no-probe serves it regardless."
# The lines of vLLM's log that end a phase.
PHASE_ENDS = {
    "Starting to load model": "imports and set-up",
    "Loading model from scratch": "imports and set-up",
    "Model loading took": "weights",
    "torch.compile took": "torch.compile",
    "torch.compile takes": "torch.compile",
    "init engine (profile": "kernels and CUDA graphs",
}


def time_phases(stopwatch: Stopwatch, line: str) -> None:
    """End a phase, if this new line of vLLM's log says that one is over."""
    for text, phase in PHASE_ENDS.items():
        if text in line:
            stopwatch.lap(phase)


class _Progress:
    """Shows the nodes' logs, and knows when the server last made progress."""

    def __init__(self, server: Server, stopwatch: Stopwatch, stall_seconds: int) -> None:
        self._server, self._stopwatch, self.stall_seconds = server, stopwatch, stall_seconds
        self._seen: set[int] = set()
        self._api_is_up = False
        self._last = time.monotonic()

    def on_line(self, container: Container, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(status.labelled(self._server, container.host.name, line) + "\n")
        if container == self._server.containers[0]:
            time_phases(self._stopwatch, line)
        message = hash((container.name, re.sub(_VARYING, "", line)))
        if not self._api_is_up and message not in self._seen:
            self._seen.add(message)
            self._last = time.monotonic()

    def on_answer(self) -> None:
        """Stop counting lines as progress. From now on, our own requests make the server log."""
        if not self._api_is_up:
            self._api_is_up, self._last = True, time.monotonic()

    def has_stalled(self) -> bool:
        quiet = time.monotonic() - self._last
        if quiet > min(QUIET_SECONDS, self.stall_seconds) and self.is_compiling():
            self._last = time.monotonic()
            return False
        return quiet > self.stall_seconds

    def is_compiling(self) -> bool:
        """Say whether a compiler runs on some node. FlashInfer logs nothing while one does."""
        call, containers = ScriptCall(SCRIPTS / "compilers.py", "running"), self._server.containers
        answers = remote.try_each(lambda container: container.call(call), containers)
        busy = [
            f"{container.host} runs {', '.join(found)}"
            for container, found in zip(containers, answers, strict=True)
            if found and not isinstance(found, Failure)
        ]
        if busy:
            console.say(f"Still compiling: {'; '.join(busy)}")
        return bool(busy)


def wait_until_ready(
    server: Server, key: str, stall_seconds: int, stopwatch: Stopwatch, *, must_answer: bool = True
) -> ProbeResult:
    """Wait until the model has done its job once, and then warm it up. Stop it if it cannot.

    Without `must_answer`, it is enough that the API is up.
    """
    progress = _Progress(server, stopwatch, stall_seconds)
    try:
        with following_logs(server.containers, None, progress.on_line):
            answer = _first_answer(server, key, progress, must_answer)
            stopwatch.lap("API and first answer")
            if must_answer and answer.route == COMPLETIONS:
                _warm_up(server, key, progress)
                stopwatch.lap("warm-up")
    except Failure as failure:
        raise _stop_and_explain(server, failure) from None
    return answer


def _first_answer(server: Server, key: str, progress: _Progress, must_answer: bool) -> ProbeResult:
    server_errors = 0
    while True:
        answer = status.probe(server, key, min(ANSWER_SECONDS, progress.stall_seconds))
        nodes = status.node_statuses(server)
        if any(node.restarts or node.state not in ("running", "unreachable") for node in nodes):
            raise Failure(f"did not start: {status.stop_reason(nodes) or 'it ended by itself'}")
        if answer.status or answer.name:
            progress.on_answer()
            if answer.status == 200 or not must_answer:
                return answer
        if answer.status and answer.status not in BUSY:
            server_errors += 1
            if answer.status < 500 or server_errors == MOST_SERVER_ERRORS:
                raise Failure(f"does not work: {answer}", _NO_PROBE)
        if progress.has_stalled():
            reason = str(answer) if answer.status else status.stop_reason(nodes)
            problem = f"stalled: it has made no progress for {progress.stall_seconds} s"
            raise Failure("; ".join(filter(None, [problem, reason])), "--timeout changes that.")
        time.sleep(POLL_SECONDS)


def _warm_up(server: Server, key: str, progress: _Progress) -> None:
    console.say("It answers. Warming it up, so that no client waits for a kernel.")
    seconds = max(progress.stall_seconds, ANSWER_SECONDS)
    while True:
        try:
            fault = server.call_api("warm_up", key, seconds)
        except Failure as failure:  # Our connection broke, which says nothing against the server.
            console.warn(f"the warm-up was cut short: {failure.message}")
            return
        if not fault:
            return
        if not progress.is_compiling():  # A request that timed out during a compile is repeated.
            raise Failure(f"failed an ordinary request: {fault}", _NO_PROBE)


def _stop_and_explain(server: Server, failure: Failure) -> Failure:
    logs = status.read_logs(server, status.node_statuses(server))
    if stop.stop_containers(server):
        outcome = f"It has been stopped. `sparkwheels models.logs {server.name}` has its log."
    else:
        outcome = f"It may still run: end it with `sparkwheels models.stop {server.name}`."
    last_lines = [
        status.labelled(server, host, line)
        for host, log in logs.items()
        for line in log.splitlines()[-LAST_LINES:]
    ]
    if finding := explain_nodes(logs):
        details = [finding.describe()]
    else:
        details = ["The last lines were:", *last_lines] if last_lines else []
    message = "\n".join([f"{server.name} {failure.message}", *details])
    return Failure(message, "\n".join(filter(None, [outcome, failure.hint])))
