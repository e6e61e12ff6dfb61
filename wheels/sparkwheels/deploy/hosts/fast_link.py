"""Copy to a node over the fastest link that it shares with this machine, however it was named."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sparkwheels.deploy.hosts.host import Host, ssh_command
from sparkwheels.deploy.hosts.nodes import Interface, Node
from sparkwheels.scripts import inspect_host
from sparkwheels.util import console, process

SSH_PORT = "22"


def for_copying(node: Node) -> Node:
    """Return the node as reached over the fast link, or as it is if there is none that works."""
    if node.host.is_local:
        return node
    ours = [Interface(**found) for found in inspect_host.interfaces()]
    if (port := choose_port(node, ours)) is None:
        return node
    try:
        host = replace(node.host, route=_route(node.host, str(port.address.ip)))
        process.run(host.command(["true"]))
    except process.CommandFailed as error:
        console.warn(f"{node.host}: not copying over {port}: {error.last_line}")
        return node
    console.say(f"{node.host}: copying over {port}")
    return node.model_copy(update={"host": host})


def choose_port(node: Node, ours: Sequence[Interface]) -> Interface | None:
    """Return the node's interface to copy to, or None if SSH already uses the best one."""
    wanted = _resolve(node.host.copy_names)
    own_addresses = {port.address.ip for port in ours}

    def speed(port: Interface) -> int:
        """Return the speed of the slower end, or 0 if we have no interface in that subnet."""
        ends = (our.speed for our in ours if our.address.network == port.address.network)
        return min(port.speed, max(ends, default=0))

    # A bridge such as docker0 has the same address everywhere, and leads nowhere.
    ports = [port for port in node.interfaces if port.address.ip not in own_addresses]
    in_use = next((port for port in ports if str(port.address.ip) == node.ssh_address), None)
    if named := [port for port in ports if str(port.address.ip) in wanted]:
        return None if in_use in named else named[0]
    faster = [port for port in ports if speed(port) > (speed(in_use) if in_use else 0)]
    return max(faster, key=speed, default=None)


def _resolve(names: Sequence[str]) -> set[str]:
    addresses = set()
    for name in names:
        with suppress(OSError, UnicodeError):
            addresses.add(socket.gethostbyname(name))
    return addresses


def _route(host: Host, address: str) -> tuple[str, ...]:
    """Return SSH's options for reaching a host at another address.

    SSH expects the host key of its usual name, so no other machine at that address gets data.
    """
    port = ["-p", str(host.port)] if host.port else []
    printed = process.run([*ssh_command(), "-G", *port, "--", host.destination])
    settings = dict(line.partition(" ")[::2] for line in printed.splitlines())
    name, number = settings.get("hostname", host.address), settings.get("port", SSH_PORT)
    known_as = settings.get("hostkeyalias") or (
        name if number == SSH_PORT else f"[{name}]:{number}"
    )
    return (
        *(f"-oHostName={address}", f"-oHostKeyAlias={known_as}"),
        *("-oStrictHostKeyChecking=yes", "-oCheckHostIP=no", "-oConnectTimeout=5"),
        # Neither a jump host nor a shared connection may lead back to the slow link.
        *("-oProxyCommand=none", "-oControlPath=none"),
    )
