"""The part that runs in the Python under examination. It imports nothing that is installed there.

It arrives on stdin, followed by one request as a line of JSON, and answers with its last line.
"""

from __future__ import annotations

import ast
import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata, util
from pathlib import Path
from typing import Any

STEP_SECONDS = 60
# The headers that an incomplete toolkit lacks, and Python's, which Triton's launchers include.
KERNEL = """
#include <patchlevel.h>
#include <cuda.h>
#include <cuda_bf16.h>
__global__ void twice(__nv_bfloat16* x) { x[threadIdx.x] = __hadd(x[threadIdx.x], x[threadIdx.x]); }
extern "C" void launch(__nv_bfloat16* x) { twice<<<1, 32>>>(x); }
"""


def location(module: str) -> str | None:
    spec = util.find_spec(module)
    return next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None


def installed(metapackage: str, manifest: str) -> dict[str, Any]:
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
    vllm = location("vllm")
    return {
        "versions": versions,
        "pins": pins,
        "manifest": Path(manifest).read_text() if os.path.isfile(manifest) else None,
        "markers": {
            "python_version": ".".join(platform.python_version_tuple()[:2]),
            "python_full_version": platform.python_version(),
            "platform_machine": platform.machine(),
        },
        "vllm": vllm if vllm and os.path.isfile(f"{vllm}/__init__.py") else None,
        "own_triton_kernels": bool(vllm and os.path.isdir(f"{vllm}/third_party/triton_kernels")),
        "triton_kernels": location("triton_kernels"),
    }


def variables() -> dict[str, Any]:
    """The names that are set, and vLLM's tables of them, read as text: importing vLLM is slow."""
    tables: dict[str, dict[object, object]] = {}
    for node in ast.parse(Path(location("vllm") or "", "envs.py").read_bytes()).body:
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and isinstance(node.value, ast.Dict):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            tables[getattr(target, "id", "")] = {
                key.value: value.value if isinstance(value, ast.Constant) else ""
                for key, value in zip(node.value.keys, node.value.values, strict=True)
                if isinstance(key, ast.Constant)
            }
    return {
        "set": [name for name in os.environ if name.startswith("VLLM_")],
        "known": list(tables.get("environment_variables", ())),
        "removed": tables.get("removed_environment_variables", {}),
    }


def cuda_home() -> str:
    """Where FlashInfer looks."""
    nvcc = shutil.which("nvcc")
    beside_nvcc = os.path.dirname(os.path.dirname(nvcc)) if nvcc else "/usr/local/cuda"
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or beside_nvcc


def compile_kernel(arch: str) -> dict[str, Any]:
    """Build a small library with the programs and link flags of FlashInfer's JIT."""
    if sys.prefix != sys.base_prefix:  # As if the environment were activated.
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    home = cuda_home()
    nvcc = os.environ.get("FLASHINFER_NVCC") or f"{home}/bin/nvcc"
    code = f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}"
    include = f"-I{sysconfig.get_path('include')}"
    libraries = [f"-L{home}/lib64", f"-L{home}/lib64/stubs", "-lcudart", "-lcuda"]
    steps = [
        [nvcc, code, include, "-Xcompiler=-fPIC", "-c", "kernel.cu"],
        [*(os.environ.get("CXX") or "c++").split(), "-shared", "kernel.o", *libraries],
        ["ninja", "--version"],
    ]
    answer = {"home": home, "has_nvcc": bool(shutil.which(nvcc)), "error": None}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.cu").write_text(KERNEL)
        for argv in steps:
            try:
                subprocess.run(
                    argv,
                    cwd=directory,
                    input=b"",
                    capture_output=True,
                    check=True,
                    timeout=STEP_SECONDS,
                )
            except subprocess.CalledProcessError as error:
                return {**answer, "error": error.stderr.decode(errors="replace") or str(error)}
            except subprocess.TimeoutExpired:
                return {**answer, "error": f"{argv[0]} did not finish in {STEP_SECONDS} s"}
            except OSError as error:
                return {**answer, "error": f"{argv[0]}: {error.strerror}"}
    return answer


if __name__ == "__main__":
    verb, arguments = json.loads(sys.stdin.readline())
    print("\n" + json.dumps(globals()[verb](**arguments)))
