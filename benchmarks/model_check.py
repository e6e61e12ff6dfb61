"""`models.check` against the real vLLM: on real architectures, and on the flags of model recipes.

python benchmarks/model_check.py [--profile quick] [--recipes FOLDER]

The configurations are transformers' own defaults, with a quantisation or a head size added as in
the published models. With --recipes, vLLM's parser judges the command of each file in that folder.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparkwheels import index
from sparkwheels.core.release import Release
from sparkwheels.recipes.flashinfer.serving import SERVING
from sparkwheels.serving.check import Question
from sparkwheels.serving.model_recipes.resolve import resolve_model
from sparkwheels.util import console
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.models.check_model import check_models, release_sandbox
from sparkwheels.workflows.project import Project

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
GROUPS = {
    "quant_method": "modelopt",
    "quant_algo": "NVFP4",
    "group_size": 16,
    "ignore": ["lm_head"],
}
FP8, NVFP4 = {"quantization_config": BLOCKS}, {"quantization_config": GROUPS}
MXFP4 = {"quantization_config": {"quant_method": "mxfp4"}}
MINIMAX = {"rotary_dim": 64, "scoring_func": "sigmoid", "use_routing_bias": True}
FP8_CACHE = "--kv-cache-dtype fp8"
# transformers' model type, its class for generating, the settings to add, and flags.
MODELS: list[tuple[str, str, dict[str, Any], str]] = [
    ("gpt_oss", "GptOssForCausalLM", MXFP4, ""),
    ("qwen3_moe", "Qwen3MoeForCausalLM", {"head_dim": 128}, FP8_CACHE),
    ("qwen3_moe", "Qwen3MoeForCausalLM", NVFP4 | {"head_dim": 128}, FP8_CACHE),
    ("qwen3_next", "Qwen3NextForCausalLM", FP8, FP8_CACHE),
    ("glm4_moe", "Glm4MoeForCausalLM", {"head_dim": 128}, f"{FP8_CACHE} -tp 4"),
    ("minimax_m2", "MiniMaxM2ForCausalLM", FP8 | MINIMAX, f"{FP8_CACHE} -tp 4"),
    ("nemotron_h", "NemotronHForCausalLM", {}, FP8_CACHE),
    ("deepseek_v3", "DeepseekV3ForCausalLM", FP8, "-tp 8"),
]
WRITE_CONFIGS = """
import json, sys, transformers
for number, (kind, architecture, settings, _) in enumerate(json.loads(sys.argv[1])):
    config = transformers.AutoConfig.for_model(kind, architectures=[architecture], dtype="bfloat16")
    config.update(settings)
    config.save_pretrained(f"configs/{number}")
"""


def check(profile: str, model: str | Path, flags: str) -> tuple[float, dict[str, Any]]:
    """Return the real command's wall time and answer."""
    argv = [sys.executable, "-m", "sparkwheels", "models.check", str(model), "--profile", profile]
    start = time.monotonic()
    done = subprocess.run([*argv, "--json", "--", *flags.split()], stdout=subprocess.PIPE)
    return time.monotonic() - start, json.loads(done.stdout)


def model_rows(project: Project, release: Release, folder: Path) -> Iterator[tuple[str, ...]]:
    with release_sandbox(project, release, "configs") as sandbox:
        sandbox.run("Writing configs", "python", "-c", WRITE_CONFIGS, json.dumps(MODELS))
        shutil.move(sandbox.root / "configs", folder)
    cases: list[tuple[str, str | Path, str]] = [("SmolLM2", SMALL_MODEL, "")]
    for number, (kind, _, _, flags) in enumerate(MODELS):
        cases.append((kind, folder / "configs" / str(number), flags))
    for name, model, flags in cases:
        # A name that no run has had keeps the answer from being one that was kept.
        unique = f"{flags} --served-model-name {time.time_ns()}"
        first, answer = check(project.name, model, unique)
        again, _ = check(project.name, model, unique)
        modules = {kernel["name"] for kernel in answer["kernels"] if kernel["status"] != "run-time"}
        yield (
            f"{name} {answer['quantization']} {flags}",
            " ".join(answer["attention"]),
            f"{len(modules)}; beyond @serving: {', '.join(modules - set(SERVING)) or 'none'}",
            f"{first:.0f} s, {again:.1f} s",
            "; ".join(problem["message"] for problem in answer["problems"])
            or ("starts" if answer["complete"] else "not run to its end"),
        )


def recipe_rows(project: Project, release: Release, folder: Path) -> Iterator[tuple[str, ...]]:
    questions = {}
    for path in sorted(folder.rglob("*.yaml")):
        name = str(path.relative_to(folder))
        try:
            spec = resolve_model(project.workspace, str(path))
        except Failure as refusal:
            yield name, f"refused: {refusal.message.removeprefix(f'{path}: ')}"
            continue
        questions[name] = FlagsOnly(SMALL_MODEL, spec.flags, spec.env)
    verdicts = check_models(project, list(questions.values()), release)
    for name, verdict in zip(questions, verdicts, strict=True):
        remarks = [*verdict.problems, *verdict.warnings]
        faults = [remark.message for remark in remarks if remark.topic in ("flag", "variable")]
        yield name, "; ".join(faults) or "accepted"


class FlagsOnly(Question):
    """A recipe's flags on a small model, so that none of its own models is fetched."""

    def models(self) -> dict[str, str]:
        return {self.model: ""}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="quick")
    parser.add_argument("--recipes", type=Path)
    given = parser.parse_args()
    project = Project.open(given.profile)
    release = index.find_release(project.home, project.name, project.cpu)
    if given.recipes:
        rows = list(recipe_rows(project, release, given.recipes))
        console.show(console.table(("recipe", "its flags and variables"), rows))
        return
    with project.home.scratch("configs") as folder:
        rows = list(model_rows(project, release, folder))
    console.show(console.table(("model", "attention", "modules", "first, again", "verdict"), rows))


if __name__ == "__main__":
    main()
