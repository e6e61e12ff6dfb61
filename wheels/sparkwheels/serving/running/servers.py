"""The servers that were started from this machine: their records, their state, and their end."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from sparkwheels.core.home import Home
from sparkwheels.deploy.caches.model_cache import return_to_owner
from sparkwheels.deploy.containers.detached import Container, ContainerState, list_containers
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.nodes import inspect_node
from sparkwheels.explain import explain_nodes
from sparkwheels.explain.finding import LogFinding
from sparkwheels.scripts.watchdog import PEER_LOST
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, Failure, suggest
from sparkwheels.util.frozen import Frozen

SERVER_LABEL = "sparkwheels.server"
HEALTH_SECONDS = 5
EXPLAINED_LINES = 20_000
SIGNALS = {137: " (killed)", 139: " (a segmentation fault)", 143: " (told to stop)"}


class Server(Frozen):
    """What is stored of a server until it is stopped."""

    format: Literal[1] = 1
    name: str
    model: str
    image: str
    release: str
    url: str  # For clients.
    url_on_head: str
    restarts: bool
    containers: tuple[Container, ...]  # The head's comes first.


@dataclass(frozen=True)
class NodeStatus:
    host: str
    state: Literal["running", "ended", "followed", "removed", "unreachable"]
    detail: str = ""
    restarts: int = 0


@dataclass(frozen=True)
class ServerStatus:
    state: Literal["serving", "starting", "stopped", "unknown"]
    nodes: list[NodeStatus]
    reason: str = ""
    finding: LogFinding | None = None


def server_name(text: str) -> str:
    """Return a name that is safe for a file and a container."""
    return re.sub(r"[^a-z0-9._]+", "-", text.lower()).strip("-._")[:80] or "model"


def _record(home: Home, name: str) -> Path:
    return home.root / "servers" / f"{name}.json"


def save_server(home: Home, server: Server) -> None:
    files.write_text(_record(home, server.name), server.model_dump_json(indent=2))


def forget_server(home: Home, server: Server) -> None:
    _record(home, server.name).unlink(missing_ok=True)


def list_servers(home: Home) -> list[Server]:
    servers = []
    for path in sorted((home.root / "servers").glob("*.json")):
        try:
            servers.append(Server.model_validate_json(path.read_bytes()))
        except ValidationError:
            hint = "Upgrade sparkwheels, or remove that server's containers and then this file."
            raise Failure(f"{path} is damaged, or is from a newer sparkwheels", hint) from None
    return servers


def find_server(home: Home, wanted: str) -> Server:
    """Find a server by its name, or by the MODEL that it was started with."""
    servers = {server.name: server for server in list_servers(home)}
    last_part = Path(wanted.strip()).name
    for name in map(server_name, (last_part, Path(last_part).stem)):
        if name in servers:
            return servers[name]
    matches = [server for server in servers.values() if server.model == wanted]
    if len(matches) != 1:
        hint = suggest(wanted, servers) if servers else "None was started from this machine."
        raise BadInput(f"there is no server {wanted!r}", hint)
    return matches[0]


def ask_head(
    server: Server, route: str, seconds: float, body: object = None, api_key: str | None = None
) -> tuple[int, str]:
    """Send a request from the head itself, where no firewall lies between. Status 0 is silence."""
    return time_head(server, route, seconds, body, api_key)[:2]


def time_head(
    server: Server, route: str, seconds: float, body: object = None, api_key: str | None = None
) -> tuple[int, str, float]:
    """Do as `ask_head`, and return too how long the answer took, by the head's own clock."""
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {api_key}"} if api_key else {}
    arguments = {"url": server.url_on_head + route, "body": body, "headers": headers}
    try:
        head = server.containers[0].host
        status, text, taken = remote.call(
            head, remote.AGENT, "request", None, seconds=seconds, **arguments
        )
    except Failure as failure:
        return 0, failure.message, 0
    return status, text, taken


def node_statuses(server: Server) -> list[NodeStatus]:
    def look(container: Container) -> NodeStatus:
        host = container.host.name
        try:
            states = list_containers(container.host, container.program, SERVER_LABEL)
        except Failure as failure:
            return NodeStatus(host, "unreachable", failure.message)
        for state in states:
            if state.name == container.name:
                return _describe(host, state)
        return NodeStatus(host, "removed", f"the container on {host} was removed")

    return remote.do_each(look, server.containers)


def _describe(host: str, state: ContainerState) -> NodeStatus:
    if state.running:
        return NodeStatus(host, "running", restarts=state.restarts)
    if state.exit_status == PEER_LOST:
        return NodeStatus(host, "followed", f"{host} stopped because of another", state.restarts)
    how = " (out of memory)" if state.out_of_memory else SIGNALS.get(state.exit_status, "")
    detail = f"the server on {host} ended with status {state.exit_status}{how}"
    return NodeStatus(host, "ended", detail, state.restarts)


def server_status(server: Server) -> ServerStatus:
    """Say whether a server serves, and if it has stopped, why."""
    nodes = node_statuses(server)
    states = {node.state for node in nodes}
    if states <= {"running", "unreachable"}:
        if ask_head(server, "/health", HEALTH_SECONDS)[0] == 200:
            return ServerStatus("serving", nodes, stop_reason(nodes))
        state: Literal["starting", "unknown"] = "starting" if states == {"running"} else "unknown"
        keeps_failing = any(node.restarts for node in nodes)
        finding = explain_nodes(read_logs(server, nodes)) if keeps_failing else None
        return ServerStatus(state, nodes, stop_reason(nodes), finding)
    return ServerStatus(
        "stopped", nodes, stop_reason(nodes), explain_nodes(read_logs(server, nodes))
    )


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


def existing_containers(server: Server, nodes: list[NodeStatus]) -> list[Container]:
    pairs = zip(server.containers, nodes, strict=True)
    return [container for container, node in pairs if node.state not in ("removed", "unreachable")]


def stop_server(server: Server) -> list[Failure]:
    """Stop and remove a server's containers on all nodes. Return what failed."""

    def stop(container: Container) -> None:
        container.stop()
        container.remove()
        return_to_owner(inspect_node(container.host, engine=container.program), server.image)

    nodes = node_statuses(server)
    results = remote.try_each(stop, existing_containers(server, nodes))
    unreachable = [Failure(node.detail) for node in nodes if node.state == "unreachable"]
    return [*unreachable, *(result for result in results if result)]
