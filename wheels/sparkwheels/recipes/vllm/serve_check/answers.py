"""Start `vllm serve`, and judge its answers."""

import math
import tempfile
from pathlib import Path
from typing import Any

from . import seeded_models
from .cases import CASES, Errors
from .server import Completion, running_server

FLAGS = (
    "--skip-tokenizer-init",
    "--max-num-seqs=16",
    "--max-num-batched-tokens=512",  # Less than the prompts together, so some are read in chunks.
    # Without a fixed size, vLLM would charge whatever else grows on a Spark to its own budget.
    f"--kv-cache-memory-bytes={256 << 20}",
    # Even with one, it refuses to start unless this share of all memory is free.
    "--gpu-memory-utilization=0.05",
)
TOKENS = 32  # For each prompt.


def judge_answers(context: dict[str, Any]) -> str:
    """Serve a model with seeded weights, and compare vLLM's logprobs with transformers'.

    Healthy servers differ in their text, so transformers scores the tokens that vLLM chose.
    """
    import torch

    case = CASES[context["argument"]]
    with tempfile.TemporaryDirectory() as folder:
        served, reference = Path(folder, "served"), Path(folder, "reference")
        seeded_models.write(served, reference, experts=case.experts, weights=case.weights)
        words = [str(served), *FLAGS, *case.flags, *context["flags"]]
        with running_server(words, context["seconds"], may_compile=False) as server:
            completions = server.complete(seeded_models.prompts(), TOKENS)
        errors = measure_errors(completions, seeded_models.score(reference, completions))
    limit = case.limit_on(torch.cuda.get_device_capability())
    if not errors.are_within(limit):
        raise AssertionError(f"vLLM answers wrongly: logprobs off by {errors}, against {limit}")
    return f"logprobs within {errors}"


def measure_errors(completions: list[Completion], expected: list[list[float]]) -> Errors:
    differences = [
        abs(found - right)
        for completion, row in zip(completions, expected, strict=True)
        for found, right in zip(completion.logprobs, row, strict=True)
    ]
    return Errors(sum(differences) / len(differences), max(differences))


def serve_model(context: dict[str, Any]) -> str:
    """Serve the user's model. It may be too large to load twice, so there is no reference."""
    words = [context["model"], *context["flags"]]
    with running_server(words, context["seconds"], may_compile=True) as server:
        [completion] = server.complete([[1, 2, 3, 4]], TOKENS)
    if not all(map(math.isfinite, completion.logprobs)):
        raise AssertionError(f"its logprobs are {completion.logprobs}")
    return f"{TOKENS} tokens"
