"""Describes the Python under examination, from inside it. It imports nothing installed there."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path
from typing import Any


def location(module: str) -> str | None:
    spec = util.find_spec(module)
    return next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None


def installed(metapackage: str, manifest: str, server: str) -> dict[str, Any]:
    versions, pins = [], None
    for distribution in metadata.distributions():
        try:
            headers = distribution.metadata
            name, version = headers["Name"], headers["Version"]
        except (KeyError, OSError, TypeError, ValueError):  # An interrupted install leaves these.
            continue
        if name and version:
            versions.append((name, version))
        if name == metapackage and pins is None:
            pins = distribution.requires or []
    return {
        "versions": versions,
        "pins": pins,
        "manifest": Path(manifest).read_text() if os.path.isfile(manifest) else None,
        "markers": {
            "python_version": ".".join(platform.python_version_tuple()[:2]),
            "python_full_version": platform.python_version(),
            "platform_machine": platform.machine(),
        },
        "has_server": os.path.isfile(f"{location(server)}/__init__.py"),
        "torch_cuda": torch_cuda(),
    }


def torch_cuda() -> str | None:
    """Return the CUDA version that torch was built for, without importing it."""
    file = Path(f"{location('torch')}/version.py")
    found = re.search(r"^cuda\b.*= *.([\d.]+)", file.read_text(), re.M) if file.is_file() else None
    return found[1] if found else None


def nccl(variable: str) -> list[tuple[str, str | None]]:
    """Return the path and version of the NCCL that torch loads, and of any in `variable`."""
    paths = filter(None, (torch_nccl(), os.environ.get(variable)))
    return [(path, nccl_version(path)) for path in dict.fromkeys(paths)]


def torch_nccl() -> str | None:
    library = f"{location('torch')}/lib/libtorch_cuda.so"
    if os.path.isfile(library) and shutil.which("ldd"):
        # The loader's own answer takes LD_PRELOAD and LD_LIBRARY_PATH into account.
        linked = subprocess.run(["ldd", library], input="", capture_output=True, text=True).stdout
        if found := re.search(r"(/.*/libnccl\.so[\d.]*) \(0x", linked):
            return os.path.normpath(found[1])
    from_wheels = (f"{folder}/nvidia/nccl/lib/libnccl.so.2" for folder in sys.path)
    return next(filter(os.path.isfile, from_wheels), None)


def nccl_version(path: str) -> str | None:
    """Ask the library itself, as its file may not be the one that a wheel installed."""
    import ctypes

    code = ctypes.c_int()
    try:
        ctypes.CDLL(path).ncclGetVersion(ctypes.byref(code))
    except (OSError, AttributeError):
        return None
    return f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"
