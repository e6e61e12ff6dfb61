"""Smoke checks that run where Triton is installed."""

import os
import re
import tempfile
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

BLOCK = 1024


@triton.jit  # type: ignore[untyped-decorator]
def add(x, y, out, size: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.arange(0, size)
    tl.store(out + offsets, tl.load(x + offsets) + tl.load(y + offsets))


def compile_kernel(context: dict[str, Any]) -> str:
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp()
    signature = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "size": "constexpr"}
    source = triton.compiler.ASTSource(add, signature, {"size": BLOCK})
    made = []
    for arch in context["arch"]:
        capability = int(re.sub(r"\D", "", arch))
        kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32))
        target = re.search(rf"^\.target (sm_{capability}a?)\b", kernel.asm["ptx"], re.MULTILINE)
        if not kernel.asm["cubin"].startswith(b"\x7fELF") or not target:
            raise RuntimeError(f"Triton made no machine code for {arch}")
        made.append(target[1])
    return ", ".join(made)


def run_kernel(context: dict[str, Any]) -> str:
    import torch

    x, y, out = torch.randn(3, BLOCK, device="cuda")
    add[(1,)](x, y, out, BLOCK)
    torch.testing.assert_close(out, x + y)
    return "add"
