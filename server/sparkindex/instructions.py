"""The commands that a host runs to install from an index."""

import ipaddress
import shlex
from urllib.parse import urlsplit

from sparkindex.names import METAPACKAGE, parse_filename
from sparkindex.pythons import pythons
from sparkindex.state import Manifest

CONSTRAINTS = "constraints.txt"
VENV = "~/spark-venv"
CUDA_HOME_PROJECT = "sparkwheels-cuda-home"
CUDA_HOME_LINE = f"export CUDA_HOME=$({CUDA_HOME_PROJECT})"
SPARK_PYTHON = "3.12"  # DGX OS has this one.


def simple_url(index_url: str, profile: str, release: str = "") -> str:
    path = f"{profile}/releases/{release}" if release else profile
    return f"{index_url.rstrip('/')}/{path}/simple/"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def trusted_host(url: str) -> str | None:
    """Return the host that pip must be told to trust: any other host, over plain HTTP."""
    parts = urlsplit(url)
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        return parts.netloc
    return None


def pip_line(url: str, requirement: str = METAPACKAGE) -> str:
    trust = ["--trusted-host", host] if (host := trusted_host(url)) else []
    return shlex.join(["pip", "install", "-U", *_index_flags(url), *trust, requirement])


def uv_line(url: str, requirement: str = METAPACKAGE) -> str:
    return shlex.join(["uv", "pip", "install", "-U", *_index_flags(url), requirement])


def pip_recipe(manifest: Manifest | None, url: str, requirement: str = METAPACKAGE) -> list[str]:
    """Return every command of an install with pip. A system Python refuses one with no venv."""
    python = f"python{_python_for(manifest)}"
    create = f"{python} -m venv {VENV}  # If this fails: sudo apt install {python}-venv"
    return _recipe(manifest, create, pip_line(url, requirement))


def uv_recipe(manifest: Manifest | None, url: str, requirement: str = METAPACKAGE) -> list[str]:
    """Return every command of an install with uv."""
    create = f"uv venv --allow-existing --python {_python_for(manifest)} {VENV}"
    return _recipe(manifest, create, uv_line(url, requirement))


def has_cuda_home(manifest: Manifest) -> bool:
    """Whether the release has the program that finds nvcc, for kernels compiled at run time."""
    return any(wheel["name"] == CUDA_HOME_PROJECT for wheel in manifest["wheels"])


def exact_requirement(metapackage_filename: str) -> str:
    """Return the requirement that selects exactly this metapackage."""
    _, version = parse_filename(metapackage_filename)
    return f"{METAPACKAGE}=={version}"


def _index_flags(url: str) -> list[str]:
    # Without the constraints, pip would keep a later release that came from another profile.
    return ["--index-url", url, "-c", f"{url.removesuffix('simple/')}{CONSTRAINTS}"]


def _recipe(manifest: Manifest | None, create: str, install: str) -> list[str]:
    lines = [create, f". {VENV}/bin/activate", install]
    return [*lines, CUDA_HOME_LINE] if manifest and has_cuda_home(manifest) else lines


def _python_for(manifest: Manifest | None) -> str:
    """Return the Python that a Spark has, unless the release is only for others."""
    supported = pythons(manifest) if manifest else []
    return SPARK_PYTHON if not supported or SPARK_PYTHON in supported else supported[-1]
