"""The ways in which smoke serves its seeded models, and how far off the answers may be."""

import math
from dataclasses import dataclass
from typing import NamedTuple

HOPPER = (9, 0)  # The compute capability on which the limits were measured.
EAGER = "--enforce-eager"


class Errors(NamedTuple):
    """How far logprobs are from the reference's."""

    mean: float
    largest: float

    def are_within(self, limit: "Errors") -> bool:
        return self.mean <= limit.mean and self.largest <= limit.largest  # NaN is not.

    def __str__(self) -> str:
        return f"{self.mean:.3f} on average, {self.largest:.2f} at most"


# docs/benchmarks.md has the measurements behind every limit here.
GROSS = Errors(0.7, math.inf)


@dataclass(frozen=True)
class Case:
    title: str
    limit: Errors
    flags: tuple[str, ...] = ()
    weights: str = "bf16"  # A key of `seeded_models.FORMATS`.
    experts: bool = False
    same_kernels_everywhere: bool = False  # Whether a GB10 runs the kernels that were measured.

    def limit_on(self, capability: tuple[int, int]) -> Errors:
        """Return the limit for a GPU. Kernels that were never measured fail only if far off."""
        return self.limit if self.same_kernels_everywhere or capability == HOPPER else GROSS


# In default mode Inductor replaces several of vLLM's kernels, such as the rotary one. Eager mode
# runs the wheel's own, and starts sooner.
CASES = {
    "default": Case("in default mode", Errors(0.05, 0.3), same_kernels_everywhere=True),
    "eager": Case("in eager mode", Errors(0.05, 0.3), (EAGER,), same_kernels_everywhere=True),
    "fp8-cache": Case("with an fp8 cache", Errors(0.3, 2), (EAGER, "--kv-cache-dtype=fp8")),
    "moe": Case("with experts", Errors(0.1, 1), (EAGER,), experts=True),
    "fp8": Case("in FP8", Errors(0.5, 3), (EAGER,), "fp8", experts=True),
    "fp8-blocks": Case("in blockwise FP8", Errors(0.5, 3), (EAGER,), "fp8-blocks", experts=True),
    "nvfp4": Case("in NVFP4", Errors(0.1, 1), (EAGER,), "nvfp4", experts=True),
    "int4": Case(
        "in 4-bit GPTQ", Errors(0.1, 1), (EAGER,), "int4", True, same_kernels_everywhere=True
    ),
}
