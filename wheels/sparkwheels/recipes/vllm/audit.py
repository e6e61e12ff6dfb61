"""What the audit must know of vLLM: its families of kernels."""

from sparkwheels.audit.upstream import Family, Upstream

_NVFP4 = ("GemmUniversal", "float_e2m1_t", "float_ue4m3_t")

FAMILIES = {
    "nvfp4-moe": Family("NVFP4 MoE GEMM", (*_NVFP4, "GroupProblemShape")),
    "nvfp4": Family("NVFP4 GEMM", _NVFP4),
    "nvfp4-quant": Family("NVFP4 quantiser", (r"^_ZN4vllm\d+(silu_mul_)?cvt_fp16_to_fp4",)),
    "fp8-blockwise-gemm": Family("blockwise FP8 GEMM", ("cutlass_3x_gemm_fp8_blockwise",)),
    "fp8-gemm": Family(
        "FP8 GEMM", ("enable_sm|cutlass_3x_gemm_sm90_fp8", "float_e4m3_t", "[Gg]emm")
    ),
    # This follows fp8-gemm, which takes that file's FP8 kernels. Its INT8 ones are left.
    "scaled-mm-c2x": Family("scaled_mm_c2x", (r"enable_sm(75|80|89)_to_sm",)),
    "marlin-moe": Family("Marlin MoE", (r"^_ZN\d+marlin_moe_wna16\d+MarlinI",)),
    "marlin": Family("Marlin", (r"^_ZN6marlin6MarlinI",)),
    "hadamard": Family("Hadamard transform", ("hadamard_transform_kernel",)),
    "flash-attention-2": Family("FlashAttention 2", (r"flash_fwd_(splitkv_|sparse_)?kernelI",)),
    "flash-attention-3": Family("FlashAttention 3", ("FlashAttnFwdSm90",)),
    "flash-mla": Family("FlashMLA", ("flash_fwd_splitkv_mla",)),
}

UPSTREAM = Upstream(families=FAMILIES)
