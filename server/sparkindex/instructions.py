"""The commands that a host runs to install from an index."""

import ipaddress
import shlex
from urllib.parse import urlsplit

from sparkindex.names import METAPACKAGE


def simple_url(index_url: str, profile: str, release: str = "") -> str:
    return f"{index_url.rstrip('/')}/{profile}/{f'releases/{release}/' if release else ''}simple/"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def trusted_host(url: str) -> str | None:
    """pip ignores a plain-HTTP index on another host unless it is told to trust it."""
    parts = urlsplit(url)
    return (
        parts.netloc if parts.scheme == "http" and not is_loopback(parts.hostname or "") else None
    )


def pip_line(url: str, requirement: str = METAPACKAGE) -> str:
    trust = ["--trusted-host", host] if (host := trusted_host(url)) else []
    return shlex.join(["pip", "install", "-U", "--index-url", url, *trust, requirement])


def uv_line(url: str, requirement: str = METAPACKAGE) -> str:
    return shlex.join(["uv", "pip", "install", "-U", "--index-url", url, requirement])


def exact_requirement(metapackage_filename: str) -> str:
    return f"{METAPACKAGE}=={metapackage_filename.split('-')[1]}"
