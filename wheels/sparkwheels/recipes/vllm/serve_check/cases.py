"""The ways in which smoke serves its seeded models, and how far off the answers may be."""

import math
from dataclasses import dataclass
from typing import NamedTuple

HOPPER = (9, 0)  # The compute capability on which the limits were measured.
EAGER = ("--enforce-eager",)


class Errors(NamedTuple):
    """How far logprobs are from the reference's."""

    mean: float
    largest: float

    def are_within(self, limit: "Errors") -> bool:
        return self.mean <= limit.mean and self.largest <= limit.largest  # NaN is not.

    def __str__(self) -> str:
        largest = "" if math.isinf(self.largest) else f", {self.largest:.2f} at most"
        return f"{self.mean:.3f} on average{largest}"


# Each mean is 3 to 4 times that of healthy wheels; docs/benchmarks.md has the measurements.
DENSE = Errors(0.03, 0.2)
FP8_CACHE = Errors(0.1, 0.7)
# A near tie in the router can send one token to another expert, so only the mean counts.
EXPERTS = Errors(0.04, math.inf)
FP8_ACTIVATIONS = Errors(0.22, math.inf)
# Between what 4-bit activations cost (0.28), and what experts that compute nothing do (1.1).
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
    "default": Case("in default mode", DENSE, same_kernels_everywhere=True),
    "eager": Case("in eager mode", DENSE, EAGER, same_kernels_everywhere=True),
    "fp8-cache": Case("with an fp8 cache", FP8_CACHE, (*EAGER, "--kv-cache-dtype=fp8")),
    "moe": Case("with experts", EXPERTS, EAGER, experts=True),
    "fp8": Case("in FP8", FP8_ACTIVATIONS, EAGER, "fp8", experts=True),
    "fp8-blocks": Case("in blockwise FP8", FP8_ACTIVATIONS, EAGER, "fp8-blocks", experts=True),
    "nvfp4": Case("in NVFP4", EXPERTS, EAGER, "nvfp4", experts=True),
    "int4": Case("in 4 bits", EXPERTS, EAGER, "int4", experts=True, same_kernels_everywhere=True),
}
