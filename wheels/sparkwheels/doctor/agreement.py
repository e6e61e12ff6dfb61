"""Checks that the nodes of a cluster agree with each other."""

from collections.abc import Mapping, Sequence
from ipaddress import IPv4Network

from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.deploy.network import find_links, ring_order
from sparkwheels.recipes.doctor import CheckResult


def same(values: Mapping[str, str | None], hint: str) -> CheckResult:
    """Check that every host has the same value. A host that has no value is given as None."""
    hosts: dict[str | None, list[str]] = {}
    for host, value in values.items():
        hosts.setdefault(value, []).append(host)
    if len(hosts) > 1:
        groups = (f"{', '.join(names)}: {value or 'none'}" for value, names in hosts.items())
        return CheckResult("failed", "; ".join(groups), hint)
    if (only := next(iter(hosts))) is None:
        return CheckResult("skipped", "no node has one")
    return CheckResult("ok", f"{only} on {', '.join(values)}")


def mtu(nodes: Sequence[Node]) -> CheckResult:
    """Check that the ports that a launch would use agree on the MTU, in each subnet."""
    subnets: dict[IPv4Network, dict[str, int]] = {}
    for node, end in zip(nodes, find_links(nodes), strict=True):
        for port in node.interfaces:
            if port.mtu and (port == end.interface or set(port.rdma) & set(end.rdma)):
                ports = subnets.setdefault(port.address.network, {})
                ports[f"{node.host} {port.name}"] = port.mtu
    if not subnets:
        return CheckResult("skipped", "the nodes do not tell theirs")
    if unequal := [ports for ports in subnets.values() if len(set(ports.values())) > 1]:
        return CheckResult(
            "failed",
            "; ".join(f"{port}: {size}" for ports in unequal for port, size in ports.items()),
            "Large transfers fail between such ports. Give both ends one MTU, in netplan or with "
            "`sudo ip link set PORT mtu N`.",
        )
    sizes = sorted({size for ports in subnets.values() for size in ports.values()})
    return CheckResult("ok", f"equal on each link: {', '.join(map(str, sizes))}")


def link(nodes: Sequence[Node]) -> CheckResult:
    """Check that the link that a launch would use has RDMA."""
    ends = list(zip(nodes, find_links(nodes), strict=True))
    detail = "; ".join(f"{node.host}: {end.interface}" for node, end in ends)
    if speed := min(end.interface.speed for _, end in ends):
        detail += f"; {speed / 1000:g} Gb/s"
    if idle := [f"{node.host} {device}" for node, end in ends for device in end.idle]:
        return CheckResult(
            "warning",
            f"{detail}; half of a port is idle: {', '.join(idle)}",
            "Give the port's second interface an address on each node, in a subnet of their own.",
        )
    if all(end.rdma and node.rdma_devices for node, end in ends):
        ring = " over a ring of cables" if ends[0][1].ring_size else ""
        return CheckResult("ok", f"{detail}, with RDMA{ring}")
    if (order := ring_order(nodes)) and order != list(nodes):
        return CheckResult(
            "warning",
            f"{detail}; the nodes form a ring, but are not named in its order",
            f"For RDMA, name them as --hosts {','.join(node.host.name for node in order)}",
        )
    return CheckResult(
        "warning",
        f"{detail}, without RDMA, so NCCL will use TCP",
        "Cable the fast ports, and give each an address in one subnet.",
    )
