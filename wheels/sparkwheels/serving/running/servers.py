"""The servers that were started from this home: their records, and how to reach their API.

Each container carries a copy of its server's record in a label, and an empty file marks each host
that it was started on. So a record that is damaged or deleted can be restored.
"""

import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from sparkwheels.core.home import Home
from sparkwheels.deploy.containers.detached import Container, ContainerState, list_containers
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.scripts import SCRIPTS
from sparkwheels.scripts.key_guard import KEY_VARIABLE, KEYS_VARIABLE
from sparkwheels.serving.model_recipes.model_recipe import SUFFIXES
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, Failure, suggest
from sparkwheels.util.frozen import Frozen, fingerprint

SERVER_LABEL = "sparkwheels.server"
START_LABEL = "sparkwheels.start"
HOME_LABEL = "sparkwheels.home"
RECORD_LABEL = "sparkwheels.record"
ALL = "all"  # As a name, it means every server.
API_CLIENT = SCRIPTS / "api_client.py"


class Server(Frozen):
    """What is stored of a server until it is stopped. It holds no secret."""

    format: Literal[1, 2] = 2  # Format 1 lacks the fields after `containers`.
    name: str
    model: str
    image: str
    release: str
    url: str  # For clients.
    url_on_head: str
    restarts: bool
    containers: tuple[Container, ...]  # The head's comes first.
    start_id: str = ""  # A container's name may be used again, by this home or by another.
    exposed: bool = True
    has_key: bool | None = None

    def inspect(self, container: Container) -> ContainerState | None:
        """Return the state of one of this server's containers, or None if it was removed."""
        for state in list_containers(container.host, container.program, SERVER_LABEL):
            if state.name == container.name and state.labels.get(START_LABEL, "") == self.start_id:
                return state
        return None

    def call_api(self, function: str, key: str, seconds: float, **arguments: object) -> Any:
        """Call a function of api_client.py on the head. `seconds` limits each of its requests."""
        arguments |= {"url": self.url_on_head, "key": key, "seconds": seconds}
        return remote.call(self.containers[0].host, API_CLIENT, function, None, **arguments)


def server_name(text: str) -> str:
    """Return a name that is safe for a file and a container."""
    return re.sub(r"[^a-z0-9._]+", "-", text.lower()).strip("-._")[:80] or "model"


def home_id(home: Home) -> str:
    return fingerprint([socket.gethostname(), str(home.root)])[:12]


def server_labels(home: Home, server: Server) -> dict[str, str]:
    """Return the labels that tie a container to its server and its home."""
    return {
        SERVER_LABEL: server.name,
        START_LABEL: server.start_id,
        HOME_LABEL: home_id(home),
        RECORD_LABEL: server.model_dump_json(),
    }


def record_path(home: Home, name: str) -> Path:
    return home.root / "servers" / f"{name}.json"


def save_server(home: Home, server: Server) -> None:
    files.write_text(record_path(home, server.name), server.model_dump_json(indent=2))
    for container in server.containers:
        host = "localhost" if container.host.is_local else container.host.name
        files.write_text(_markers(home) / f"{server.name},{container.program},{host}", "")


def forget_server(home: Home, name: str) -> None:
    for marker in _markers(home).glob(f"{name},*"):
        marker.unlink(missing_ok=True)
    record_path(home, name).unlink(missing_ok=True)


def list_servers(home: Home) -> list[Server]:
    """Return the servers whose records can be read or restored. See also `damaged_records`."""
    records = _read_records(home)
    lost = {(host, program) for name, program, host in _read_markers(home) if not records.get(name)}
    if lost:
        restore_records(home, [(Host.parse(host), program) for host, program in lost])
        records = _read_records(home)
    return [server for server in records.values() if server]


def server_called(home: Home, name: str) -> Server | None:
    return next((server for server in list_servers(home) if server.name == name), None)


def damaged_records(home: Home) -> list[str]:
    """Return the names of the records that cannot be read. Call `list_servers` first."""
    records = _read_records(home)
    names = {*records, *(name for name, _, _ in _read_markers(home))}
    return sorted(name for name in names if not records.get(name))


def restore_records(home: Home, engines: Iterable[tuple[Host, str]]) -> None:
    """Restore lost records from the labels of this home's containers on these engines."""
    label = f"{HOME_LABEL}={home_id(home)}"
    listings = remote.try_each(lambda engine: list_containers(*engine, label), list(engines))
    states = [state for found in listings if not isinstance(found, Failure) for state in found]
    for state in states:
        records = {name: server for name, server in _read_records(home).items() if server}
        if any(server.start_id == state.labels[START_LABEL] for server in records.values()):
            continue
        with suppress(ValidationError):  # A newer sparkwheels started it.
            server = Server.model_validate_json(state.labels[RECORD_LABEL])
            if server.name in records:  # It was forgotten by force, and its name used again.
                server = server.model_copy(update={"name": f"{server.name}-{server.start_id}"})
            save_server(home, server)


def find_server(home: Home, wanted: str) -> Server:
    """Find a server by its name, by its recipe's file, or by its model. Nothing is guessed."""
    servers = {server.name: server for server in list_servers(home)}
    text = wanted.strip()
    path = Path(text).expanduser()
    is_recipe = path.suffix.lower() in SUFFIXES
    if is_recipe or "/" not in text:
        name = server_name(path.stem if is_recipe else text)
        if name in servers:
            return servers[name]
        if name in damaged_records(home):
            raise damaged(home, name)
    models = (text.lower(), str(path.resolve()).lower())
    matches = [name for name, server in servers.items() if server.model.lower() in models]
    if len(matches) > 1:
        raise BadInput(f"several servers run {text}", f"Name one of: {', '.join(matches)}.")
    if not matches:
        hint = suggest(text, servers) if servers else "None was started from this machine."
        raise BadInput(f"there is no server {wanted!r}", hint)
    return servers[matches[0]]


def damaged(home: Home, name: str) -> Failure:
    """Return the error for a record that cannot be read."""
    return Failure(
        f"{record_path(home, name)} is lost, damaged, or from a newer sparkwheels",
        f"If a container sparkwheels-{name}-* still runs on some node, remove it there.\n"
        f"Then run `sparkwheels models.stop {name} --force`.",
    )


def api_key(server: Server) -> str:
    """Return a key that the server accepts, or "" if it needs none. Only its container has it."""
    state = None if server.has_key is False else server.inspect(server.containers[0])
    if state is None:
        return ""
    keys = state.env.get(KEYS_VARIABLE) or state.env.get(KEY_VARIABLE, "")
    return keys.partition("\n")[0]


def _markers(home: Home) -> Path:
    return home.root / "servers" / "hosts"


def _read_markers(home: Home) -> list[list[str]]:
    """Return a server's name, an engine and a host, for each container that may exist."""
    return [path.name.split(",", 2) for path in _markers(home).glob("*,*,*")]


def _read_records(home: Home) -> dict[str, Server | None]:
    """Return each record by its name, or None in the place of one that cannot be read."""
    records: dict[str, Server | None] = {}
    for path in sorted((home.root / "servers").glob("*.json")):
        try:
            records[path.stem] = Server.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            continue  # Another run has just stopped it.
        except (OSError, ValidationError):
            records[path.stem] = None
    return records
