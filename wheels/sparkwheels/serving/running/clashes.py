"""Refuse a server beforehand if its name, port or memory is taken on one of its nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkwheels.core.device import GB10
from sparkwheels.deploy.containers.detached import ContainerState, list_containers
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.running.servers import SERVER_LABEL
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Failure, raise_all

# A server that is still loading holds neither its ports nor its memory yet, so labels say both.
PORTS_LABEL = "sparkwheels.ports"
MEMORY_LABEL = "sparkwheels.memory"
MAX_COMBINED_SHARE = 0.92  # The rest is for the system.
PORTS_TRIED = 200


@dataclass(frozen=True)
class Claim:
    """What a new server will take."""

    name: str
    flags: tuple[str, ...]

    @property
    def port(self) -> int:
        return vllm_flags.whole_number(self.flags, "--port", vllm_flags.DEFAULT_PORT)

    def memory_on(self, node: Node) -> int:
        """Return the bytes that its flags let it take, or 0 if only a --config file says."""
        gibibytes = vllm_flags.value_of(self.flags, vllm_flags.MEMORY_GIB)
        share = vllm_flags.value_of(self.flags, vllm_flags.MEMORY_SHARE)
        try:
            if gibibytes:
                return int(float(gibibytes) * (1 << 30))
            return int(float(share or 0) * node.memory.total)
        except (ValueError, OverflowError):
            hint = f"Write it like {vllm_flags.MEMORY_SHARE} 0.7."
            raise BadInput(f"the memory limit {gibibytes or share!r} is no number", hint) from None


def running_servers(node: Node) -> list[ContainerState]:
    states = list_containers(node.host, node.working_engine().program, SERVER_LABEL)
    return [state for state in states if state.running]


def refuse_clashes(claim: Claim, nodes: Sequence[Node]) -> None:
    """Raise every clash at once. The first node is the head, which alone opens the port."""
    clashes = []
    for node, servers in zip(nodes, remote.do_each(running_servers, nodes), strict=True):
        if any(server.labels[SERVER_LABEL] == claim.name for server in servers):
            raise already_running(claim.name)
        port_clash = _port_clash(claim.port, node, servers) if node is nodes[0] else None
        clashes += [port_clash, _memory_clash(claim, node, servers)]
    raise_all([clash for clash in clashes if clash])


def already_running(name: str) -> Failure:
    return Failure(
        f"a server called {name} is running already",
        f"Run `sparkwheels models.stop {name}`, or start a second one with --name.",
    )


def free_ports(head: Node, first: int, count: int, avoid: int) -> list[int]:
    """Return ports from `first` upwards that nothing on the head uses or has claimed."""
    candidates = list(range(first, min(first + PORTS_TRIED, 65536)))
    taken = {avoid, *remote.call(head.host, remote.AGENT, "busy_ports", ports=candidates)}
    taken.update(port for server in running_servers(head) for port in _ports_of(server))
    free = [port for port in candidates if port not in taken][:count]
    if len(free) < count:
        raise Failure(f"{head.host} has no free port from {first} to {candidates[-1]}")
    return free


def _ports_of(server: ContainerState) -> list[int]:
    return [int(port) for port in server.labels.get(PORTS_LABEL, "").split()]


def _port_clash(port: int, head: Node, servers: Sequence[ContainerState]) -> Failure | None:
    holders = [server.labels[SERVER_LABEL] for server in servers if port in _ports_of(server)]
    if not holders and not remote.call(head.host, remote.AGENT, "busy_ports", ports=[port]):
        return None
    holder = f"the server {holders[0]}" if holders else "another program"
    message = f"port {port} on {head.host} is taken by {holder}"
    return Failure(message, f"Choose another, as with --set port={port + 1}.")


def _memory_clash(claim: Claim, node: Node, servers: Sequence[ContainerState]) -> Failure | None:
    memory, size = node.memory, console.size
    held = {s.labels[SERVER_LABEL]: int(s.labels.get(MEMORY_LABEL, 0)) for s in servers}
    limits = []
    if held:
        limits.append(int(MAX_COMBINED_SHARE * memory.total) - sum(held.values()))
    if any(GB10.has_capability(gpu.capability) for gpu in node.gpus):
        limits.append(memory.available)
    wanted = claim.memory_on(node)
    if not limits or wanted <= min(limits):
        return None

    room = max(min(limits), 0)
    message = f"it needs {size(wanted)} on {node.host}, where {size(room)} is left"
    held = held or {f"{each.name} (process {each.pid})": each.size for each in memory.holders}
    if held:
        message += ": " + ", ".join(f"{name} has {size(count)}" for name, count in held.items())
    share = int(100 * room / memory.total) / 100
    hint = "Stop something else there"
    if share and not vllm_flags.has_flag(claim.flags, vllm_flags.MEMORY_GIB):
        return Failure(message, f"{hint}, or ask for less: --set gpu_memory_utilization={share}")
    return Failure(message, f"{hint}.")
