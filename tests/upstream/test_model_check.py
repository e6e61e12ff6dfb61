"""models.check, against the real vLLM."""

import json

import pytest

from model_shapes import SHAPES, llama, qwen_hybrid, write_model
from sparkwheels.core.platforms import Arch
from sparkwheels.recipes.flashinfer.serving import MINIMAL
from sparkwheels.serving.check import Question, run
from sparkwheels.serving.check.verdict import judge
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.workflows.models.check_model import check_models

GIB = 1 << 30
LLAMA = llama()
SMALL_CACHE = "--max-model-len 4096 --kv-cache-memory-bytes"
# A model, its flags, and a part of the reason. Each is found by another step of vLLM's start.
REFUSALS = {
    "flag": (LLAMA, "--max-modl-len 64 --skip-tokenizer-init", "no flag --max-modl-len"),
    "model-type": (LLAMA | {"model_type": "otter"}, "", "no model type 'otter'"),
    "split": (LLAMA, "-tp 3", "divisible"),
    "backend": (LLAMA, "--attention-backend FLASH_ATTN --kv-cache-dtype fp8", "FLASH_ATTN"),
    "fork": (LLAMA, "--attention-backend B12X_MLA_SPARSE", "B12X_MLA_SPARSE"),
    "weights": (LLAMA, "--gpu-memory-utilization 0.005", "may use 0.6 GiB"),
    "context": (LLAMA, f"{SMALL_CACHE} 8388608", "4096 tokens does not fit"),
    "mamba": (qwen_hybrid(16, 2), f"{SMALL_CACHE} 100000000", "Mamba cache blocks"),
    "free-memory": (
        LLAMA,
        "--no-enable-extensible-kv-cache --gpu-memory-utilization 0.99",
        "Free memory",
    ),
    "tokenizer": (LLAMA, "--reasoning-parser deepseek_r1", "think"),
}


def question(folder, config, words=()):
    write_model(folder, config)
    return Question((ModelSource("model", str(folder), directory=folder),), tuple(words))


@pytest.fixture(scope="module")
def verdicts(project, release, tmp_path_factory):
    """Ask everything at once, which imports vLLM only once. New folders make new questions."""
    root = tmp_path_factory.mktemp("models")
    cases = {name: (shape.config, shape.words) for name, shape in SHAPES.items()}
    cases |= {name: (config, flags.split()) for name, (config, flags, _) in REFUSALS.items()}
    cases["pipeline"] = (LLAMA, ["-pp", "2"])
    questions = [question(root / name, *case) for name, case in cases.items()]
    return dict(zip(cases, check_models(project, questions, release), strict=True))


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_gets_its_back_ends_modules_and_memory(verdicts, name):
    verdict, shape = verdicts[name], SHAPES[name]
    assert (verdict.problems, verdict.unanswered, verdict.warnings) == ([], [], [])
    assert verdict.ok and not verdict.memory.rough
    assert verdict.attention == shape.backends.split()
    modules = {kernel.name for kernel in verdict.kernels if kernel.status != "run-time"}
    assert modules == shape.modules
    assert verdict.memory.weights / GIB == pytest.approx(shape.weights, rel=0.02)
    assert verdict.memory.working / GIB == pytest.approx(shape.working, rel=0.25)


def test_weights_and_context_agree_with_arithmetic(verdicts):
    layer = 4096 * 128 * (32 + 8 + 8 + 32) + 3 * 4096 * 8192
    parameters = 2 * layer + 2 * 32768 * 4096
    assert verdicts["llama-bf16"].memory.weights == pytest.approx(2 * parameters, rel=0.02)
    bytes_per_token = 2 * 2 * 8 * 128 * 2  # Layers, keys and values, heads, their size, bf16.
    kept_empty = 64  # vLLM's null block.
    assert verdicts["context"].memory.longest_context == 8388608 // bytes_per_token - kept_empty


def test_a_pipeline_is_answered_with_rough_figures(verdicts):
    assert verdicts["pipeline"].ok and verdicts["pipeline"].memory.rough


def test_the_jit_cache_is_seen(verdicts):
    _, _, xqa = MINIMAL
    statuses = {kernel.name: kernel.status for kernel in verdicts["llama-fp8"].kernels}
    assert (statuses[xqa], statuses["gemm_sm120"]) == ("cached", "missing")


@pytest.mark.parametrize("name", REFUSALS)
def test_what_vllm_refuses_is_a_problem(verdicts, name):
    (problem,) = verdicts[name].problems
    assert REFUSALS[name][2] in problem.message
    assert problem.hint and not verdicts[name].ok


def test_a_broken_plugin_is_shown_and_a_moved_name_loses_one_answer(sandbox, tmp_path):
    """The second plugin takes the cache's planner away from where we look for it."""
    site = sandbox.root / "site"
    (info := site / "otter-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: otter\nVersion: 1\n")
    plugins = "[vllm.general_plugins]\nbroken = lost_module:register\nmover = otter:register\n"
    (info / "entry_points.txt").write_text(plugins)
    places = json.dumps(["vllm.v1.engine.core:planner_of_tomorrow"])
    (site / "otter.py").write_text(
        "from dry_run import internals\n"
        f"def register(): internals.PLACES['plan_kv_cache'] = {places}\n"
    )
    asked = question(tmp_path, LLAMA)
    sandbox = sandbox.adding({"PYTHONPATH": sandbox.path("site")})
    (answer,) = run.ask(sandbox, [Arch(12, 1, "a")], [asked], {asked.model: tmp_path})
    verdict = judge(asked, answer)
    assert "plugin broken failed to load" in verdict.warnings[0].message
    assert verdict.answered == ["flags", "model", "weights", "kernels", "memory", "server"]
    assert "planner_of_tomorrow" in verdict.unanswered[0].message
    assert verdict.memory.longest_context is None
    assert not verdict.ok


def test_another_gpu_gets_its_own_back_ends_and_no_memory(sandbox, tmp_path):
    asked = question(tmp_path, LLAMA, ["--kv-cache-dtype", "fp8"])
    (answer,) = run.ask(sandbox, [Arch(8, 9)], [asked], {asked.model: tmp_path})
    verdict = judge(asked, answer)
    assert "kernels" in verdict.answered
    assert not any(kernel.name.startswith("xqa") for kernel in verdict.kernels)
    assert verdict.memory is None and not verdict.ok
