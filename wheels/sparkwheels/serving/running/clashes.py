"""Refuse a server beforehand if its port or memory is taken on one of its nodes."""

from collections.abc import Sequence

from sparkwheels.core.device import GB10
from sparkwheels.deploy.containers.detached import ContainerState, list_containers
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.running.servers import SERVER_LABEL
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Failure, raise_all

# A server that is still loading holds neither its ports nor its memory yet, so labels claim them.
PORTS_LABEL = "sparkwheels.ports"
MEMORY_LABEL = "sparkwheels.memory"
MAX_COMBINED_SHARE = 0.92  # The rest is for the system.
PORTS_TRIED = 200


def claimed_memory(words: Sequence[str], node: Node) -> int:
    """Return the bytes that a `vllm serve` command may take on a node."""
    gibibytes = vllm_flags.value_of(words, vllm_flags.MEMORY_GIB)
    share = vllm_flags.value_of(words, vllm_flags.MEMORY_SHARE)
    try:
        if gibibytes:
            return int(float(gibibytes) * (1 << 30))
        return int(float(share or "") * node.memory.total)
    except (ValueError, OverflowError):
        hint = f"Write it like {vllm_flags.MEMORY_SHARE} 0.7."
        raise BadInput(f"the memory limit {gibibytes or share!r} is no number", hint) from None


def running_servers(node: Node) -> dict[str, ContainerState]:
    """Return the node's servers by name, including those of `image.run` and of other users."""
    states = list_containers(node.host, node.working_engine().program, MEMORY_LABEL)
    names = [state.labels.get(SERVER_LABEL, state.name) for state in states]
    return {
        name if names.count(name) == 1 else state.name: state
        for name, state in zip(names, states, strict=True)
        if state.running
    }


def refuse_clashes(words: Sequence[str], nodes: Sequence[Node]) -> None:
    """Raise every clash of a `vllm serve` command at once. The first node is the head."""
    servers = remote.do_each(running_servers, nodes)
    clashes = [_port_clash(vllm_flags.port(words), nodes[0], servers[0])]
    clashes += [_memory_clash(words, *pair) for pair in zip(nodes, servers, strict=True)]
    raise_all([clash for clash in clashes if clash])


def free_ports(head: Node, first: int, count: int, avoid: int) -> list[int]:
    """Return ports from `first` upwards that nothing on the head uses or has claimed."""
    candidates = list(range(first, min(first + PORTS_TRIED, 65536)))
    taken = {avoid, *remote.call(head.host, remote.AGENT, "busy_ports", ports=candidates)}
    taken.update(port for server in running_servers(head).values() for port in _ports_of(server))
    free = [port for port in candidates if port not in taken][:count]
    if len(free) < count:
        raise Failure(f"{head.host} has no free port from {first} to {candidates[-1]}")
    return free


def unclaimed_memory(node: Node) -> int:
    """Return the bytes that a node has free, and that no server is about to take."""
    return min(_left_by(running_servers(node), node), node.memory.available)


def _ports_of(server: ContainerState) -> list[int]:
    return [int(port) for port in server.labels.get(PORTS_LABEL, "").split()]


def _left_by(servers: dict[str, ContainerState], node: Node) -> int:
    claimed = sum(int(server.labels[MEMORY_LABEL]) for server in servers.values())
    return int(MAX_COMBINED_SHARE * node.memory.total) - claimed


def _port_clash(port: int, head: Node, servers: dict[str, ContainerState]) -> Failure | None:
    holders = [name for name, server in servers.items() if port in _ports_of(server)]
    if not holders and not remote.call(head.host, remote.AGENT, "busy_ports", ports=[port]):
        return None
    holder = f"the server {holders[0]}" if holders else "another program"
    message = f"port {port} on {head.host} is taken by {holder}"
    return Failure(message, f"Choose another, as with: -- --port {port + 1}")


def _memory_clash(
    words: Sequence[str], node: Node, servers: dict[str, ContainerState]
) -> Failure | None:
    memory, size = node.memory, console.size
    limits = [_left_by(servers, node)] if servers else []
    if any(GB10.has_capability(gpu.capability) for gpu in node.gpus):
        limits.append(memory.available)  # Its GPU shares the system's memory.
    wanted = claimed_memory(words, node)
    if not limits or wanted <= min(limits):
        return None

    room = max(min(limits), 0)
    message = f"it needs {size(wanted)} on {node.host}, where {size(room)} is left"
    held = {name: int(server.labels[MEMORY_LABEL]) for name, server in servers.items()}
    held = held or {f"{each.name} (process {each.pid})": each.size for each in memory.holders}
    if held:
        message += ": " + ", ".join(f"{name} has {size(count)}" for name, count in held.items())
    share = int(100 * room / memory.total) / 100
    hint = "Stop something else there"
    if share and not vllm_flags.has_flag(words, vllm_flags.MEMORY_GIB):
        return Failure(message, f"{hint}, or ask for less: -- {vllm_flags.MEMORY_SHARE} {share}")
    return Failure(message, f"{hint}.")
