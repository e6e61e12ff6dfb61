"""Tries the toolchain that FlashInfer compiles with. It runs in the Python under examination."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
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


def cuda_home() -> str:
    """Return the toolkit's folder, found as FlashInfer finds it."""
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
    banner = subprocess.run([nvcc, "--version"], input="", capture_output=True, text=True).stdout
    release = re.search(r"release (\d+\.\d+)", banner)
    return {**answer, "cuda": release and release[1]}
