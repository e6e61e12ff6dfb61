"""Kernel families: the names that users know, and how to tell each from a kernel's symbol."""

import re
from functools import lru_cache
from typing import NamedTuple


class Family(NamedTuple):
    title: str
    marks: tuple[str, ...]  # Regular expressions, all of which the mangled symbol has.


_NVFP4 = ("GemmUniversal", "float_e2m1_t", "float_ue4m3_t")

# The first family that fits takes a kernel.
FAMILIES = {
    "nvfp4-moe": Family("NVFP4 MoE GEMM", (*_NVFP4, "GroupProblemShape")),
    "nvfp4": Family("NVFP4 GEMM", _NVFP4),
    "nvfp4-quant": Family("NVFP4 quantiser", (r"^_ZN4vllm\d+(silu_mul_)?cvt_fp16_to_fp4",)),
    "fp8-blockwise-gemm": Family("blockwise FP8 GEMM", ("cutlass_3x_gemm_fp8_blockwise",)),
    "fp8-gemm": Family(
        "FP8 GEMM", ("enable_sm|cutlass_3x_gemm_sm90_fp8", "float_e4m3_t", "[Gg]emm")
    ),
    "marlin-moe": Family("Marlin MoE", (r"^_ZN\d+marlin_moe_wna16\d+MarlinI",)),
    "marlin": Family("Marlin", (r"^_ZN6marlin6MarlinI",)),
    "hadamard": Family("Hadamard transform", ("hadamard_transform_kernel",)),
    "flash-attention-2": Family("FlashAttention 2", (r"flash_fwd_(splitkv_|sparse_)?kernelI",)),
    "flash-attention-3": Family("FlashAttention 3", ("FlashAttnFwdSm90",)),
    "flash-mla": Family("FlashMLA", ("flash_fwd_splitkv_mla",)),
    "flashinfer-decode": Family("FlashInfer decode", ("BatchDecodeWithPagedKVCacheKernel",)),
    "flashinfer-prefill": Family("FlashInfer prefill", (r"BatchPrefillWith\w+?KVCacheKernel",)),
    "flashinfer-norm": Family("FlashInfer norm", ("^_ZN10flashinfer", "RMSNormKernel")),
    "flashinfer-sampling": Family("FlashInfer sampling", ("SamplingFromProbKernel",)),
    "flashinfer-fp4-quant": Family("FlashInfer FP4 quantiser", ("quantize_with_block_size",)),
    "flashinfer-xqa": Family("FlashInfer XQA", ("^kernel_mha$|_ZL?10kernel_mha",)),
}

_GUARD = re.compile(r"enable_sm(\d+)_to_sm(\d+)")
_MAINLOOP = re.compile(r"MainloopSm(90|100|120)")
_GENERATIONS = {"90": (90, 100), "100": (100, 120), "120": (120, 130)}


class Kind(NamedTuple):
    """A family's kernels, written for the GPUs from sm_`first` up to, not including, sm_`end`."""

    family: str
    first: int = 0
    end: int = 1000


@lru_cache(maxsize=4096)  # Each architecture's image repeats the same names.
def classify(symbol: str) -> Kind | None:
    for name, family in FAMILIES.items():
        if all(re.search(mark, symbol) for mark in family.marks):
            # A CUTLASS kernel for another generation compiles to a stub, which loads and is no use.
            if guard := _GUARD.search(symbol):
                return Kind(name, int(guard[1]), int(guard[2]))
            if mainloop := _MAINLOOP.search(symbol):
                return Kind(name, *_GENERATIONS[mainloop[1]])
            return Kind(name)
    return None
