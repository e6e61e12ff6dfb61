"""Make and find API keys. Each is stored under its server's name, so it survives a restart."""

import secrets
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.serving.running import servers
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, Failure


def key_for(home: Home, name: str) -> str:
    """Return the key of the server called `name`, and make it if there is none yet."""
    with home.exclusive("keys", "making a key"):
        if key := _made_key(home, name):
            return key
        key = f"sk-{secrets.token_urlsafe(32)}"
        files.write_secret(_key_file(home, name), f"{key}\n")
        return key


def find_key(home: Home, wanted: str) -> str:
    """Return the key that a server uses, or else the one that was once made for that name."""
    try:
        server = servers.find_server(home, wanted)
    except BadInput:
        if key := _made_key(home, wanted):
            return key
        raise
    if key := servers.api_key(server):
        return key
    hint = "Stop it, and serve it again with --expose."
    raise Failure(f"{server.name} has no key that sparkwheels knows", hint)


def _key_file(home: Home, name: str) -> Path:
    return home.root / "servers" / "keys" / servers.server_name(name)


def _made_key(home: Home, name: str) -> str:
    path = _key_file(home, name)
    return files.read_text(path).strip() if path.exists() else ""
