"""Follow a new server's logs until it gives a token. If it fails or stalls, say why."""

import json
import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from sparkwheels.deploy.containers.detached import Container, following_logs
from sparkwheels.deploy.hosts.remote import try_each
from sparkwheels.explain import explain_nodes
from sparkwheels.serving.running import servers
from sparkwheels.serving.running.servers import NodeStatus, Server
from sparkwheels.util import console
from sparkwheels.util.errors import Failure

POLL_SECONDS = 2
ANSWER_SECONDS = 60
LAST_LINES = 8
# What differs between repeats of one message: the time, and a client's port.
_VARYING = r"\d\d:\d\d:\d\d[.,\d]*|(?<=\d):\d{4,5}\b"


class _LogWatcher:
    """Shows the nodes' lines, and notes when the last one came that said something new."""

    def __init__(self, containers: Sequence[Container]) -> None:
        self._containers = containers
        self._seen: set[int] = set()
        self.last_news = time.monotonic()

    def on_line(self, container: Container, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(labelled(self._containers, container.host.name, line) + "\n")
        message = hash((container.name, re.sub(_VARYING, "", line)))
        if message not in self._seen:
            self._seen.add(message)
            self.last_news = time.monotonic()


def labelled(containers: Sequence[Container], host: str, line: str) -> str:
    """Put its host's name before a line of a log, if there are several hosts."""
    width = max(len(container.host.name) for container in containers)
    return f"{host:{width}} | {line}" if len(containers) > 1 else line


def wait_for_token(server: Server, api_key: str | None, stall_seconds: int) -> str:
    """Wait until the server has generated a token, and return the model's name in its API."""
    watcher = _LogWatcher(server.containers)
    with following_logs(server.containers, None, watcher.on_line):
        while True:
            name = _ask_for_token(server, api_key)
            nodes = servers.node_statuses(server)
            if any(node.restarts or node.state not in ("running", "unreachable") for node in nodes):
                problem = f"did not start: {servers.stop_reason(nodes) or 'it ended by itself'}"
                break
            if name:
                return name
            if time.monotonic() - watcher.last_news > stall_seconds:
                problem = f"stalled: no node has logged anything new for {stall_seconds} s"
                problem += " (--timeout changes that)"
                break
            time.sleep(POLL_SECONDS)
    raise _stop_and_explain(server, nodes, problem)


def _ask_for_token(server: Server, api_key: str | None) -> str | None:
    """Return the served model's name once it has given a token, or has shown that it gives none."""
    status, text = servers.ask_head(server, "/v1/models", ANSWER_SECONDS, api_key=api_key)
    name = server.model
    if status == 200:
        name = json.loads(text)["data"][0]["id"]
        # Token ids suit any model, even one that was started without a tokenizer.
        body = {"model": name, "prompt": [1, 2, 3, 4], "max_tokens": 1, "ignore_eos": True}
        status, text = servers.ask_head(server, "/v1/completions", ANSWER_SECONDS, body, api_key)
    if status == 200 and json.loads(text)["usage"]["completion_tokens"]:
        return name
    if 400 <= status < 500 or status == 501:  # An embedding model, for one, generates no text.
        console.warn(f"the server answers, but gave no token to prove it: {status} {text:.200}")
        return name
    return None


def _stop_and_explain(server: Server, nodes: list[NodeStatus], problem: str) -> Failure:
    logs = servers.read_logs(server, nodes)
    try_each(Container.stop, servers.existing_containers(server, nodes))
    hint = f"It has been stopped. `sparkwheels models.logs {server.name}` shows every node's log."
    if finding := explain_nodes(logs):
        return Failure(f"{server.name} {problem}\n{finding.describe()}", hint)
    endings = [
        labelled(server.containers, host, line)
        for host, log in logs.items()
        for line in log.splitlines()[-LAST_LINES:]
    ]
    return Failure("\n".join([f"{server.name} {problem}", "The last lines were:", *endings]), hint)
