"""Asks this machine's driver to run a matrix of device code.

`PYTHONPATH=tests python -m audit.gpu > tests/audit/recorded/NAME.json` records its answers, to
which the audit is then held on every machine.
"""

import ctypes
import json
import subprocess
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cache

from audit import samples

CUBINS = ["sm_80", "sm_90", "sm_90a", "sm_100f", "sm_120", "sm_120a", "sm_120f", "sm_121a"]
FATBINS = [
    *CUBINS,
    *("sm_89", "sm_121"),
    *("compute_75", "compute_80", "compute_89", "compute_90", "compute_90a"),
    *("compute_100", "compute_100f", "compute_120", "compute_120a", "compute_120f", "compute_121a"),
    *("compute_80@7.0", "compute_80@9.0", "compute_80@9.1", "compute_80@9.2", "compute_90a@9.2"),
    "compute_100@9.2",
    "sm_80 compute_80",
    "sm_80 compute_80@9.2",
    "sm_80 sm_100f sm_120f",
    "sm_90 sm_90a",
    "sm_90a sm_90",
    "sm_90 compute_90a",
    "compute_90 sm_90",
    "sm_90a compute_80@9.2",
    "sm_121a compute_80",
    "compute_80 compute_90",
    "compute_90 compute_80",
    "compute_90 compute_90a",
    "compute_90a compute_90",
    "compute_80 compute_100",
    "compute_80@9.0 compute_90@9.2",
    "compute_90@9.2 compute_80@9.0",
    "compute_80@9.2 compute_90@9.0",
]
CASES = [*(f"cubin {name}" for name in CUBINS), *(f"fatbin {names}" for names in FATBINS)]
ERRORS = {209: "unloadable", 222: "too_new"}


def code(case):
    kind, _, names = case.partition(" ")
    return samples.image(names) if kind == "cubin" else samples.fatbin(names)


@cache
def driver():
    """libcuda with a current context, or None where there is no GPU."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    context = c_void_p()
    failed = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
    return None if failed or cuda.cuCtxSetCurrent(context) else cuda


def run(case):
    """The image whose kernel ran, or why none did."""
    cuda, module, kernel, memory, mark = driver(), c_void_p(), c_void_p(), c_void_p(), c_int(-1)
    status = cuda.cuModuleLoadData(byref(module), code(case))
    if status := status or cuda.cuModuleGetFunction(byref(kernel), module, b"mark"):
        return ERRORS.get(status, f"error {status}")
    arguments = (c_void_p * 1)(ctypes.addressof(memory))
    assert cuda.cuMemAlloc_v2(byref(memory), c_size_t(4)) == 0
    assert cuda.cuMemsetD32_v2(memory, 99, c_size_t(1)) == 0
    assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None) == 0
    assert cuda.cuMemcpyDtoH_v2(byref(mark), memory, c_size_t(4)) == 0
    return case.split()[1 + mark.value].partition("@")[0]


def record():
    query = ["nvidia-smi", "-i", "0", "--query-gpu=name,compute_cap,driver_version"]
    row = subprocess.check_output([*query, "--format=csv,noheader"], text=True)
    name, arch, version = row.strip().split(", ")
    return {"gpu": name, "arch": arch, "driver": version, "ran": {x: run(x) for x in CASES}}


if __name__ == "__main__":
    print(json.dumps(record(), indent=2))
