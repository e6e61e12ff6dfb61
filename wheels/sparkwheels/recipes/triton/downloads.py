"""Read, from a Triton tree, what its build would download, and where it would put each thing."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparkwheels.core.platforms import Cpu
from sparkwheels.recipes.specs import UrlSpec
from sparkwheels.util import files
from sparkwheels.util.errors import Failure

SCRIPTS = ("python/build_helpers.py", "setup.py")
LLVM_INFO = "cmake/llvm-info.json"
LLVM_HASH = "cmake/llvm-hash.txt"  # Older trees have only this, and no checksum.
JSON_VERSION = "cmake/json-version.txt"
TOOLCHAIN = "cmake/nvidia-toolchain-version.json"
READ = (*SCRIPTS, LLVM_INFO, LLVM_HASH, JSON_VERSION, TOOLCHAIN)
UNKNOWN_LAYOUT = 'Choose another `ref`, or set recipe = "triton-release" and a `wheel`.'

# (default server, path). A fork's scripts may serve the same path from another server.
LLVM_SERVER = ("https://oaitriton.blob.core.windows.net/public", "/llvm-builds")
NVIDIA_SERVER = ("https://developer.download.nvidia.com", "/compute/cuda/redist")
JSON_SERVER = ("https://github.com", "/nlohmann/json/releases/download")
OTHER_SYSTEMS = re.compile(r"(^|[-_])(windows|win|darwin|macos)($|[-_])")  # In TOOLCHAIN's keys.
LLVM_SYSTEMS = {"aarch64": "ubuntu-arm64", "x86_64": "ubuntu-x64"}
NVIDIA_SYSTEMS = {"aarch64": "linux-sbsa", "x86_64": "linux-x86_64"}
# For each key of TOOLCHAIN, NVIDIA's package and where its files go in the backend's folder.
TOOLS = {
    "ptxas": ("nvcc", {"bin/ptxas": "bin/ptxas"}),
    "ptxas-blackwell": ("nvcc", {"bin/ptxas": "bin/ptxas-blackwell"}),
    "cuobjdump": ("cuobjdump", {"bin/cuobjdump": "bin/cuobjdump"}),
    "nvdisasm": ("nvdisasm", {"bin/nvdisasm": "bin/nvdisasm"}),
    "cudacrt": ("crt", {"include": "include"}),
    "cudart": ("cudart", {"include": "include"}),
    "cupti": ("cupti", {"include": "include", "lib": "lib/cupti"}),
    "cupti-blackwell": ("cupti", {"lib": "lib/cupti-blackwell"}),
}


@dataclass(frozen=True)
class Tool:
    """A file or folder out of one of NVIDIA's archives."""

    archive: str  # The input's name.
    spec: UrlSpec
    inside: str
    destination: str


def llvm(tree: Path, cpu: Cpu) -> UrlSpec:
    server, system = _server(tree, *LLVM_SERVER), LLVM_SYSTEMS[cpu]
    if not (tree / LLVM_INFO).exists():
        return UrlSpec(f"{server}/llvm-{_read_text(tree, LLVM_HASH)[:8]}-{system}.tar.gz")
    info = _read_json(tree, LLVM_INFO)
    try:
        name = f"llvm-{info['llvm_hash'][:8]}-{system}-{info['build_number']}"
        return UrlSpec(f"{server}/{name}.tar.gz", info["sha256sum"][system])
    except KeyError as key:
        raise Failure(f"{LLVM_INFO} has no {key}", UNKNOWN_LAYOUT) from None


def json_headers(tree: Path) -> UrlSpec:
    spelt_out = re.search(rf"{JSON_SERVER[1]}/(v[\d.]+)/", _scripts(tree))
    version = spelt_out[1] if spelt_out else _read_text(tree, JSON_VERSION)
    return UrlSpec(f"{_server(tree, *JSON_SERVER)}/{version}/include.zip")


def tools(tree: Path, cpu: Cpu) -> Iterator[Tool]:
    """Yield NVIDIA's tools in upstream's order, in which later headers replace earlier ones."""
    listed = _read_json(tree, TOOLCHAIN)
    versions = {key: value for key, value in listed.items() if not OTHER_SYSTEMS.search(key)}
    for key, version in versions.items():
        if key not in TOOLS or not re.fullmatch(r"\d+(\.\d+)+", str(version)):
            message = f"{TOOLCHAIN} has {key} = {version!r}, which this recipe does not know"
            raise Failure(message, UNKNOWN_LAYOUT)
    server, system = _server(tree, *NVIDIA_SERVER), NVIDIA_SYSTEMS[cpu]
    for key in filter(versions.__contains__, TOOLS):
        (package, places), version = TOOLS[key], versions[key]
        if package == "crt" and int(version.partition(".")[0]) < 13:
            package = "nvcc"  # Before CUDA 13, the crt headers came in nvcc's archive.
        url = f"{server}/cuda_{package}/{system}/cuda_{package}-{system}-{version}-archive.tar.xz"
        for inside, destination in places.items():
            yield Tool(f"{package}-{version}", UrlSpec(url), inside, destination)


def _server(tree: Path, usual: str, folders: str) -> str:
    """Return the server that the tree's scripts name for these folders, or else the usual one."""
    named = re.search(rf"https?://[^\s\"'{{]+{folders}", _scripts(tree))
    return named[0] if named else usual + folders


def _scripts(tree: Path) -> str:
    return "\n".join(files.read_text(tree / name) for name in SCRIPTS if (tree / name).exists())


def _read_text(tree: Path, name: str) -> str:
    if not (tree / name).is_file():
        raise Failure(f"its source has no {name}", UNKNOWN_LAYOUT)
    return files.read_text(tree / name).strip()


def _read_json(tree: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(_read_text(tree, name)))
    except (ValueError, TypeError) as error:
        raise Failure(f"{name} is not a JSON object: {error}", UNKNOWN_LAYOUT) from None
