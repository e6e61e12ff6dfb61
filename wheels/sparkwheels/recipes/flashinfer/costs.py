"""What FlashInfer's modules cost to compile, rounded from a measured build of profile `spark`."""

from fnmatch import fnmatchcase

from sparkwheels.recipes.workload import GB, Compiles

# (glob, bytes of memory, seconds) for a file that this host has not compiled yet. The first match
# counts. Long files are listed so that they start early, and no core idles at the end.
FILE_COSTS = (
    ("*moe_gemm_kernels*uint*", 2_500_000_000, 400.0),
    ("*moe_gemm_kernels_fp8_fp8*", 2_000_000_000, 300.0),
    ("*fused_moe_instantiation*", 2_500_000_000, 220.0),
    ("*group_gemm_nvfp4_groupwise_*f16*", 11_500_000_000, 210.0),
    ("*gemm_grouped_sm120*", 11_500_000_000, 180.0),
    ("*group_gemm_mxfp4_groupwise_*f16*", 8_500_000_000, 140.0),
    ("*group_gemm_fp8_groupwise_*f16*", 5_000_000_000, 70.0),
    ("*moe_gemm_kernels*", 2_000_000_000, 80.0),
    ("*sparse_mla*", 3_000_000_000, 90.0),
    *((glob, 8_000_000_000, 110.0) for glob in ("*gemm*", "*cutlass*", "*fused_moe*", "*sm120*")),
    ("*fp4_quantization*", 3_000_000_000, 60.0),
    ("*prefill*", 2_000_000_000, 60.0),
    ("*_sampling.cuda.o", 2_000_000_000, 110.0),
    ("*norm.cuda.o", 2_000_000_000, 45.0),
)
# A module's files, CPU seconds and memory, for the estimate before a build. The first match counts.
MODULE_COSTS = {
    "xqa_*": Compiles(3, 23, GB),
    "*prefill*": Compiles(10, 210, 2 * GB),
    "sampling": Compiles(3, 175, 2 * GB),
    "sparse_mla_sm120": Compiles(14, 8 * 60, 3 * GB),
    "fp4_gemm_cutlass_sm120": Compiles(17, 29 * 60, 8 * GB),
    "gemm_sm120": Compiles(28, 43 * 60, 11_500_000_000),
    "fused_moe_120": Compiles(48, 98 * 60, 11_500_000_000),
    "*": Compiles(4, 85, 2 * GB),
}
# An estimate: no build of all modules has been measured.
ALL_MODULES = Compiles(files=2607, cpu_seconds=14 * 3600, memory=11_500_000_000)


def module_cost(name: str) -> Compiles:
    """Return the expected cost of a module, or of all modules for the glob `*`."""
    if name == "*":
        return ALL_MODULES
    return next(cost for glob, cost in MODULE_COSTS.items() if fnmatchcase(name, glob))
