"""Find the fastest link between nodes. By default NCCL would take the slow LAN port."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from sparkwheels.deploy.hosts.nodes import Interface, Node
from sparkwheels.util.errors import Failure

# With these, NCCL picks for each neighbour the device that is in that neighbour's subnet.
RING_VARIABLES = {
    "NCCL_IB_SUBNET_AWARE_ROUTING": "1",
    "NCCL_IB_MERGE_NICS": "0",
    "NCCL_NET_PLUGIN": "none",
}

Subnet = list[list[Interface]]  # For each node, its interfaces in that subnet.


@dataclass(frozen=True)
class Link:
    """One node's end of the link."""

    interface: Interface  # The one on which the nodes find each other.
    rdma: tuple[str, ...]  # The devices that carry the data.
    ring_size: int = 0  # The number of nodes, if they are cabled in a ring.
    idle: tuple[str, ...] = ()  # Devices of the same ports that cannot be used.

    @property
    def address(self) -> str:
        return str(self.interface.address.ip)

    def variables(self) -> dict[str, str]:
        variables = {
            **socket_variables(self.interface.name),
            "TP_SOCKET_IFNAME": self.interface.name,
            "UCX_NET_DEVICES": self.interface.name,
            "NCCL_IGNORE_CPU_AFFINITY": "1",
        }
        if self.rdma:
            variables["NCCL_IB_HCA"] = "=" + ",".join(self.rdma)
        if self.ring_size:
            variables |= RING_VARIABLES
        if self.ring_size > 3:  # NCCL's trees would join nodes that have no cable between them.
            variables["NCCL_ALGO"] = "Ring"
        return variables


def socket_variables(interface: str) -> dict[str, str]:
    """Return the variables that keep NCCL's and Gloo's sockets on one interface."""
    # NCCL takes a name as a prefix, unless "=" comes first.
    return {"NCCL_SOCKET_IFNAME": f"={interface}", "GLOO_SOCKET_IFNAME": interface}


def find_links(nodes: Sequence[Node], names: Sequence[str] = (), control: str = "") -> list[Link]:
    """Return each node's end of the best shared subnet: one with RDMA, and then the fastest.

    With `names`, only interfaces of those names count. `control` is the head's interface on which
    the nodes are to find each other; RDMA may still use others.
    """
    usable = [[i for i in node.interfaces if not names or i.name in names] for node in nodes]
    shared = _shared_subnets(usable)
    allowed = [ends for ends in shared if not control or control in (i.name for i in ends[0])]
    if not allowed:
        found = (f"  {n.host}: {', '.join(map(str, n.interfaces)) or 'none'}" for n in nodes)
        where = f" on {control or ', '.join(names)}" if names or control else ""
        raise Failure(
            f"the nodes share no IPv4 subnet{where}. Their interfaces:\n" + "\n".join(found),
            "Connect them, and give each an address of its own in one subnet.",
        )
    best = max(map(_weakest_end, shared))
    has_rdma = best[0]
    rails = [ends for ends in shared if has_rdma and _weakest_end(ends) == best]
    is_ring = not rails and len(nodes) > 2 and _is_ring(usable)
    ranks = range(len(nodes))
    if is_ring:
        carriers = [_cabled_to_others(usable, rank) for rank in ranks]
    else:
        carriers = [[interface for ends in rails for interface in ends[rank]] for rank in ranks]
    # A Spark's port shows as two RDMA devices, each with half the bandwidth. One that has no
    # address still carries data, except in a ring, where NCCL picks each device by its subnet.
    spares = [_twins_without_address(*pair) for pair in zip(nodes, carriers, strict=True)]
    can_use_spares = not is_ring and len(set(map(len, spares))) == 1
    links = []
    for end, used, spare in zip(max(allowed, key=_weakest_end), carriers, spares, strict=True):
        devices = [device for interface in used for device in interface.rdma]
        devices += spare if can_use_spares else []
        idle = tuple(twin for interface in used for twin in interface.twins if twin not in devices)
        links.append(Link(max(end, key=_quality), (*devices,), len(nodes) if is_ring else 0, idle))
    return links


def _twins_without_address(node: Node, carriers: Sequence[Interface]) -> list[str]:
    with_address = {device for interface in node.interfaces for device in interface.rdma}
    return [twin for interface in carriers for twin in interface.twins if twin not in with_address]


def ring_order(nodes: Sequence[Node]) -> list[Node] | None:
    """Return the nodes in the order of their cables, if those form a ring."""
    neighbours: dict[int, list[int]] = {rank: [] for rank in range(len(nodes))}
    for one, other in combinations(neighbours, 2):
        if _cable(nodes[one].interfaces, nodes[other].interfaces):
            neighbours[one].append(other)
            neighbours[other].append(one)
    if any(len(others) != 2 for others in neighbours.values()):
        return None
    order = [0]
    while ahead := [rank for rank in neighbours[order[-1]] if rank not in order]:
        order.append(ahead[0])
    return [nodes[rank] for rank in order] if len(order) == len(nodes) else None


def _shared_subnets(interfaces: Sequence[Sequence[Interface]]) -> list[Subnet]:
    """Given each node's interfaces, return the subnets in which every node has an address."""
    shared = []
    for network in sorted({interface.address.network for interface in interfaces[0]}):
        ends = [[i for i in own if i.address.network == network] for own in interfaces]
        addresses = [interface.address for end in ends for interface in end]
        # A bridge such as docker0 has the same address everywhere, and leads nowhere.
        if all(ends) and len(set(addresses)) == len(addresses):
            shared.append(ends)
    return shared


def _quality(interface: Interface) -> tuple[bool, int]:
    return bool(interface.rdma), interface.speed


def _weakest_end(subnet: Subnet) -> tuple[bool, int]:
    return min(max(map(_quality, end)) for end in subnet)


def _cable(ours: Sequence[Interface], theirs: Sequence[Interface]) -> list[Interface]:
    """Return those of our interfaces that reach the other node by RDMA."""
    subnets = _shared_subnets([[i for i in own if i.rdma] for own in (ours, theirs)])
    return [interface for ends in subnets for interface in ends[0]]


def _is_ring(interfaces: Sequence[Sequence[Interface]]) -> bool:
    """Say whether each node has a cable to the one before it, and the first to the last."""
    return all(_cable(own, interfaces[rank - 1]) for rank, own in enumerate(interfaces))


def _cabled_to_others(interfaces: Sequence[Sequence[Interface]], rank: int) -> list[Interface]:
    own, others = interfaces[rank], [*interfaces[:rank], *interfaces[rank + 1 :]]
    cabled = [interface for theirs in others for interface in _cable(own, theirs)]
    return [interface for interface in own if interface in cabled]
