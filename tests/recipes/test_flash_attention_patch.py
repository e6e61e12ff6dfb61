"""Patch 0001 reads a real library's device code, and asks a driver for its version."""

import re
import shutil
import subprocess
import sys

import pytest

from sparkwheels import patches
from support import CHECKOUT, FIXTURES, need

PATCH = CHECKOUT / "patches/vllm/0001-pass-over-unloadable-flash-attention.patch"
MODULE = "vllm/vllm_flash_attn/loadable.py"
PTX = "-gencode=arch=compute_80,code=[sm_80,compute_80]"
NATIVE = "-gencode=arch=compute_121a,code=sm_121a"


@pytest.mark.parametrize(
    ("code", "driver_is_older", "passed_over"),
    [([PTX], True, True), ([PTX], False, False), ([PTX, NATIVE], True, False)],
)
def test_only_ptx_that_is_too_new_is_passed_over(tmp_path, code, driver_is_older, passed_over):
    need(shutil.which("nvcc"), "nvcc")
    patches.apply([patches.load(PATCH, PATCH.name)], tmp_path, lambda path: path == MODULE)
    folder = (tmp_path / MODULE).parent
    library = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-o", folder / "_vllm_fa2_C.abi3.so"]
    subprocess.run([*library, *code, FIXTURES / "one_kernel/kernel.cu"], check=True)
    release = re.search(r"release (\d+)\.(\d+)", subprocess.getoutput("nvcc --version"))
    version = 1000 * (int(release[1]) - driver_is_older) + 10 * int(release[2])
    driver = f"int cuDriverGetVersion(int* version) {{ *version = {version}; return 0; }}"
    compiler = ["gcc", "-shared", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(compiler, input=driver, text=True, check=True)

    ask = [sys.executable, "-c", "import loadable; print(loadable.fa2_obstacle(12, 1))"]
    answer = subprocess.check_output(ask, cwd=folder, env={"LD_LIBRARY_PATH": folder}, text=True)
    assert answer.startswith("FA2 is PTX" if passed_over else "None")
