"""Read which hosts --hosts names: a list, our hosts.toml, or the community's .env."""

import io
import ipaddress
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from dotenv.parser import parse_stream

from sparkwheels.deploy.hosts.host import Host
from sparkwheels.profile.inherit import normalise
from sparkwheels.profile.user_files import Format, parse_toml, parsing
from sparkwheels.profile.workspace import Workspace
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, about
from sparkwheels.util.frozen import Frozen

HOSTS_FILE = "hosts.toml"
ENV_FILE = ".env"
EVERY_HOST = "all"
MAX_HOSTS = 64


class HostsFile(Frozen):
    format: Format = 1
    hosts: list[str]


@dataclass(frozen=True)
class HostList:
    """The hosts, head first, and what a .env says about running on them."""

    hosts: tuple[Host, ...]
    control_interface: str = ""  # The one on which the nodes find each other.
    master_port: int | None = None
    env: dict[str, str] = field(default_factory=dict)  # For every container.


def read_host_list(flag: str, workspace: Workspace) -> HostList:
    """Return what --hosts names: hosts, a file of them, or "all" for the workspace's file."""
    flag = flag.strip()
    if flag.lower() == EVERY_HOST:
        path = _workspace_file(workspace.root or Path.cwd())
    elif "/" in flag or (flag.endswith((ENV_FILE, ".toml")) and Path(flag).is_file()):
        path = Path(flag).expanduser()
    else:
        return HostList(_parse_hosts(_split(flag)))
    text = files.read_text(path)
    with parsing(path, 'Write it like: hosts = ["a", "b"]'), about(str(path)):
        if path.suffix == ".toml":
            listed = HostsFile.model_validate(normalise(parse_toml(text)))
            return HostList(_parse_hosts(listed.hosts))
        return _parse_env(text)


def _workspace_file(folder: Path) -> Path:
    for name in (HOSTS_FILE, ENV_FILE):
        if (folder / name).is_file():
            return folder / name
    raise BadInput(
        f"there is no {folder / HOSTS_FILE}, and no {ENV_FILE}",
        f'Pass --hosts a,b, or write {HOSTS_FILE} with the line: hosts = ["a", "b"]',
    )


def _parse_env(text: str) -> HostList:
    settings, env = {}, {}
    for line in parse_stream(io.StringIO(text)):
        if line.error or (line.key and line.value is None):
            skipped = line.original.string.removesuffix(line.original.string.lstrip())
            number = line.original.line + skipped.count("\n")
            raise BadInput(f"line {number} is not NAME=VALUE", "Correct it, or begin it with #.")
        if line.key:
            settings[line.key.upper()] = line.value or ""
            prefix, _, name = line.key.partition("_")
            if prefix.upper() == "CONTAINER" and name.upper() != "NAME":
                env[name] = line.value or ""
    copy_hosts = _split(settings.get("COPY_HOSTS", ""))
    names = _split(settings.get("CLUSTER_NODES", "")) or (copy_hosts and ["localhost", *copy_hosts])
    if not names:
        raise BadInput("it has no CLUSTER_NODES", "Write it like: CLUSTER_NODES=spark1,spark2")
    port = settings.get("MASTER_PORT", "").strip()
    if port and not (port.isdecimal() and 0 < int(port) < 65000):
        raise BadInput(f"MASTER_PORT is {port!r}", "Give a port's number, like 29501.")
    if devices := _split(settings.get("IB_IF", "")):
        env.setdefault("NCCL_IB_HCA", ",".join(devices))
    copy_names = tuple(Host.parse(name).address for name in copy_hosts)
    hosts = tuple(
        replace(host, destination=_destination(host), copy_names=copy_names)
        for host in _parse_hosts(names)
    )
    return HostList(hosts, settings.get("ETH_IF", "").strip(), int(port) if port else None, env)


def _destination(host: Host) -> str:
    """Return "localhost" for an address of this machine, which may have no SSH key for itself."""
    try:
        with socket.socket() as probe:
            probe.bind((str(ipaddress.IPv4Address(host.name)), 0))
    except (OSError, ValueError):
        return host.destination
    return "localhost"


def _split(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _parse_hosts(names: Iterable[str]) -> tuple[Host, ...]:
    hosts = tuple(Host.parse(name.strip()) for name in names if name.strip())
    if not 0 < len(hosts) <= MAX_HOSTS:
        raise BadInput(f"{len(hosts)} hosts were named", f"Name from 1 to {MAX_HOSTS}.")
    folded = [host.name.lower() for host in hosts]
    for host in hosts:
        if folded.count(host.name.lower()) > 1:
            raise BadInput(f"{host} is named twice", "Name each host once.")
    return hosts
