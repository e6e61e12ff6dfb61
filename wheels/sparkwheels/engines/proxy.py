"""The proxy that Docker or Podman gives to every container.

By default, requests to our index on loopback would go through the proxy too, and a committed layer
would keep the proxy's password in the image's settings.
"""

import json
import os
import shlex
from pathlib import Path

from sparkwheels.util import files
from sparkwheels.util.errors import BadInput

LOOPBACK = "localhost,127.0.0.1,::1"
DOCKER_KEYS = {
    "http_proxy": "httpProxy",
    "https_proxy": "httpsProxy",
    "ftp_proxy": "ftpProxy",
    "all_proxy": "allProxy",
    "no_proxy": "noProxy",
}


def variables(program: str) -> dict[str, str]:
    """Return the proxy variables that a container should have, in both letter cases."""
    found = _from_docker_config() if program == "docker" else _from_environment()
    if not found:
        return {}
    found["no_proxy"] = f"{found.get('no_proxy', '')},{LOOPBACK}".lstrip(",")
    return found | {name.upper(): value for name, value in found.items()}


def bypass(program: str) -> dict[str, str]:
    """Return the variables that exempt loopback from the proxy."""
    return {name: value for name, value in variables(program).items() if name.lower() == "no_proxy"}


def blanks(program: str) -> dict[str, str]:
    """Return the empty variables that stop Docker from adding its proxy. Podman has a flag."""
    return dict.fromkeys(variables(program), "") if program == "docker" else {}


def shell_exports(program: str) -> str:
    """Return a script that gives a command the proxy, without the engine seeing it."""
    found = variables(program)
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in found.items())


def _from_environment() -> dict[str, str]:
    given = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in DOCKER_KEYS}
    return {name: value for name, value in given.items() if value}


def _from_docker_config() -> dict[str, str]:
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    if not os.access(path, os.R_OK):
        return {}
    try:
        proxies = json.loads(files.read_text(path).strip() or "{}").get("proxies") or {}
    except (ValueError, AttributeError):
        raise BadInput(f"{path} is not a JSON object", "Mend it, or move it away.") from None
    daemon = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
    chosen = proxies.get(daemon) or proxies.get("default") or {}
    return {name: chosen[key] for name, key in DOCKER_KEYS.items() if chosen.get(key)}
