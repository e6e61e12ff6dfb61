"""Triton's published wheel, which has the ptxas that a GB10 needs."""

from pathlib import Path
from typing import ClassVar

from sparkwheels.recipes.base import Check
from sparkwheels.recipes.inheritance import CompiledOnRequest, ComponentTable
from sparkwheels.recipes.release import Repack

_SCRIPT = Path(__file__).with_name("check.py")
CHECKS = (
    Check("load", _SCRIPT, "compile_kernel", "compiles a kernel"),
    Check("kernels", _SCRIPT, "run_kernel", "kernel matches torch"),
)


class TritonRelease(Repack, CompiledOnRequest):
    changes_often = False
    checks = CHECKS
    repository: ClassVar[str] = "https://github.com/triton-lang/triton.git"
    takeover: ClassVar[ComponentTable] = {"recipe": "triton"}
    layout = {
        "python/triton/": "triton/",
        "third_party/nvidia/backend/": "triton/backends/nvidia/",
        "third_party/nvidia/language/cuda/": "triton/language/extra/cuda/",
    }
