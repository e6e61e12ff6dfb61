"""A plain Dockerfile that installs one release from the index, with every hash checked."""

from sparkindex import instructions, names
from sparkindex.manifest import title
from sparkindex.pythons import pythons
from sparkindex.state import Manifest

IMAGE_REFERENCE = r"[A-Za-z0-9][A-Za-z0-9._:/@-]*"
# A release that was not built on an image gets the nearest one.
NEAREST_IMAGE = {
    "bootstrap": "docker.io/library/debian:13",
    "host": "docker.io/library/ubuntu:24.04",  # What a Spark runs.
}
SYSTEM_PACKAGES = ("ca-certificates", "python3", "python3-venv")
# A compiler for the kernels that are made at run time, and RDMA for NCCL.
GPU_PACKAGES = ("g++", "python3-dev", "ibverbs-providers", "libibverbs1", "libnuma1", "librdmacm1")
UV = "uv>=0.11,<0.15"
NEXT_LINE = " \\\n    "


def render(manifest: Manifest, index_url: str, private: bool) -> str:
    """Return the Dockerfile. With no `index_url`, whoever builds it must give one."""
    base = NEAREST_IMAGE.get(manifest["base"], manifest["base"])
    names.require_valid(base, IMAGE_REFERENCE, "base image")
    has_toolkit = instructions.has_cuda_home(manifest)
    paragraphs = [
        [*_heading(manifest, index_url, private), f"ARG BASE={base}", "FROM $BASE"],
        _install_system_packages(has_toolkit),
        _install_release(manifest, index_url, private),
        _set_up_toolkit() if has_toolkit else [],
        [f"LABEL sparkwheels.profile={manifest['profile']} sparkwheels.release={manifest['id']}"],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _heading(manifest: Manifest, index_url: str, private: bool) -> list[str]:
    flags = " --secret id=netrc,src=$HOME/.netrc" if private else ""
    flags += "" if index_url else " --build-arg INDEX=URL_OF_THE_EXPORT"
    lines = [
        f"# {title(manifest)}.",
        f"# Build it with: docker build --network=host{flags} -t {manifest['profile']} .",
    ]
    if versions := pythons(manifest):
        lines.append(f"# The base's python3 must be {' or '.join(versions)}.")
    return lines


def _install_system_packages(has_toolkit: bool) -> list[str]:
    packages = " ".join([*SYSTEM_PACKAGES, *(GPU_PACKAGES if has_toolkit else ())])
    commands = [
        "RUN apt-get update",
        "&& DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends",
        f"   {packages}",
        "&& rm -rf /var/lib/apt/lists/*",
    ]
    return [NEXT_LINE.join(commands)]


def _install_release(manifest: Manifest, index_url: str, private: bool) -> list[str]:
    release = f"$INDEX/{manifest['profile']}/releases/{manifest['id']}"
    # The token is mounted for this step alone, so that the image does not hold it.
    mount = "--mount=type=secret,id=netrc,target=/root/.netrc " if private else ""
    inherit = "--system-site-packages " if manifest.get("images_only") else ""
    install = [
        f"RUN {mount}uv pip install --no-cache --no-deps --require-hashes",
        f'--index-url "{release}/simple/"',
        f'--requirements "{release}/requirements.txt"',
    ]
    return [
        f"RUN python3 -m venv {inherit}/opt/venv",
        "ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH",
        _argument("INDEX", index_url.rstrip("/")),
        "# uv is no part of the release. pip takes it from here, or else from its usual index.",
        _argument("PIP_INDEX_URL", index_url and f"$INDEX/{manifest['profile']}/simple/"),
        _argument("PIP_TRUSTED_HOST", instructions.trusted_host(index_url) or ""),
        _argument("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt"),
        f'RUN {mount}pip install --no-cache-dir "{UV}"',
        NEXT_LINE.join(install),
    ]


def _argument(name: str, default: str) -> str:
    return f"ARG {name}={default}" if default else f"ARG {name}"


def _set_up_toolkit() -> list[str]:
    return [
        f'RUN toolkit=$({instructions.CUDA_HOME_PROJECT}) && ln -s "$toolkit" /opt/cuda',
        "ENV CUDA_HOME=/opt/cuda PATH=/opt/cuda/bin:$PATH",
        "# Compilers that run while a model starts share its memory.",
        "ENV MAX_JOBS=4 NVIDIA_DRIVER_CAPABILITIES=compute,utility",
    ]
