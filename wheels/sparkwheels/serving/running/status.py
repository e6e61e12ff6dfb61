"""Say what state a server and each of its nodes are in, and read their logs."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from sparkwheels.deploy.containers.detached import Container
from sparkwheels.deploy.hosts import remote
from sparkwheels.explain import explain_nodes
from sparkwheels.explain.finding import LogFinding
from sparkwheels.scripts.api_client import NO_ANSWER
from sparkwheels.scripts.watchdog import PEER_LOST
from sparkwheels.serving.running import servers
from sparkwheels.serving.running.servers import Server
from sparkwheels.util import console
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import Frozen

HEALTH_SECONDS = 5
EXPLAINED_LINES = 20_000
SIGNALS = {137: " (killed)", 139: " (a segmentation fault)", 143: " (told to stop)"}


@dataclass(frozen=True)
class NodeStatus:
    """One node's container. It has "followed" if it stopped only because another node did."""

    host: str
    state: Literal["running", "ended", "followed", "removed", "unreachable"]
    detail: str = ""
    restarts: int = 0


@dataclass(frozen=True)
class ServerStatus:
    state: Literal["serving", "failing", "starting", "stopped", "unknown"]
    nodes: list[NodeStatus]
    reason: str = ""
    finding: LogFinding | None = None


class ProbeResult(Frozen):
    """What a server answered when its model was asked to do its job once."""

    status: int
    text: str
    route: str = ""
    name: str = ""  # The model's, in the API.

    def __str__(self) -> str:
        return f"it answers {self.route} with {self.status}: {self.text}"


def probe(server: Server, key: str | None, seconds: float) -> ProbeResult:
    """Ask the model to do its job once. With None for the key, the server's own is looked up."""
    try:
        key = servers.api_key(server) if key is None else key
        return ProbeResult(**server.call_api("probe", key, seconds))
    except Failure as failure:
        return ProbeResult(status=NO_ANSWER, text=failure.message)


def node_statuses(server: Server) -> list[NodeStatus]:
    return remote.do_each(partial(_node_status, server), server.containers)


def server_status(server: Server) -> ServerStatus:
    """Say whether a server serves, and if it has stopped, why."""
    nodes = node_statuses(server)
    states, reason = {node.state for node in nodes}, stop_reason(nodes)
    if not states <= {"running", "unreachable"}:
        return ServerStatus("stopped", nodes, reason, explain_nodes(read_logs(server, nodes)))
    if nodes[0].state == "running":
        answer = probe(server, None, HEALTH_SECONDS)
        if answer.status in (400, 500):
            return ServerStatus("failing", nodes, str(answer))
        # A busy server may list its model, and have no token for us in so short a time.
        if answer.status or answer.name:
            return ServerStatus("serving", nodes, reason)
    keeps_failing = any(node.restarts for node in nodes)
    finding = explain_nodes(read_logs(server, nodes)) if keeps_failing else None
    return ServerStatus("starting" if states == {"running"} else "unknown", nodes, reason, finding)


def stop_reason(nodes: list[NodeStatus]) -> str:
    """Say which nodes ended or cannot be reached, and which only followed them."""
    causes = [node.detail for node in nodes if node.state not in ("running", "followed")]
    if followers := [node.host for node in nodes if node.state == "followed"]:
        cause = "; ".join(causes) or "the nodes lost their link"
        return f"{cause}, so {', '.join(followers)} stopped too"
    return "; ".join(causes)


def read_logs(
    server: Server, nodes: list[NodeStatus], lines: int | None = EXPLAINED_LINES
) -> dict[str, str]:
    """Return the end of the log of each node that still has one."""
    containers = existing_containers(server, nodes)
    logs = remote.do_each(lambda container: container.read_log(lines), containers)
    return {container.host.name: log for container, log in zip(containers, logs, strict=True)}


def labelled(server: Server, host: str, line: str) -> str:
    """Make a line of a log safe to show, after its host's name if there are several hosts."""
    line = console.printable(line)
    width = max(len(container.host.name) for container in server.containers)
    return f"{host:{width}} | {line}" if len(server.containers) > 1 else line


def existing_containers(server: Server, nodes: list[NodeStatus]) -> list[Container]:
    pairs = zip(server.containers, nodes, strict=True)
    return [container for container, node in pairs if node.state not in ("removed", "unreachable")]


def _node_status(server: Server, container: Container) -> NodeStatus:
    host = container.host.name
    try:
        state = server.inspect(container)
    except Failure as failure:
        return NodeStatus(host, "unreachable", failure.message)
    if state is None:
        return NodeStatus(host, "removed", f"the container on {host} was removed")
    if state.running:
        return NodeStatus(host, "running", restarts=state.restarts)
    if state.exit_status == PEER_LOST:
        return NodeStatus(host, "followed", f"{host} stopped because of another", state.restarts)
    how = " (out of memory)" if state.out_of_memory else SIGNALS.get(state.exit_status, "")
    detail = f"the server on {host} ended with status {state.exit_status}{how}"
    return NodeStatus(host, "ended", detail, state.restarts)
