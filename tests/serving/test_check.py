"""The host's side of models.check. tests/upstream runs it against the real vLLM."""

import json
import struct
import sys
import tomllib
from dataclasses import replace

import pytest

from model_shapes import SHAPES
from sparkwheels.cli.views import model_check
from sparkwheels.core.device import GB10
from sparkwheels.core.platforms import Arch
from sparkwheels.engines import Sandbox
from sparkwheels.recipes.flashinfer.serving import SERVING
from sparkwheels.serving.check import Question, model_files, run
from sparkwheels.serving.check.dry_run.answer import STAGES, Answer, LoadedModule, Memory, Remark
from sparkwheels.serving.check.verdict import judge
from sparkwheels.serving.check.versions import untested_note
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.util.errors import BadInput, Unreachable
from workspace import started

GIB = 1 << 30
OTTER = Question((ModelSource("model", "acme/otter", repository="acme/otter"),))
FITS = Memory(
    1,
    96 * GIB,
    60 * GIB,
    6 * GIB,
    30 * GIB,
    context=8192,
    longest_context=32768,
    available=112 * GIB,
)
HEADER = b'{"w": {"dtype": "I32", "shape": [1], "data_offsets": [0, 4]}}'
# In place of the dry run: it answers with what it can see and do.
WITNESS = """\
import json, os, sys
folder = sys.argv[1]
request = json.load(open(f"{folder}/request.json"))
for number, (model, *flags) in enumerate(request["questions"]):
    seen = {
        "files": sorted(os.listdir(f"{folder}/models/{model}")),
        "flags": flags,
        "gpu": request["gpu"]["name"],
        "variables": sorted(set(os.environ) & {"VLLM_A", "LD_PRELOAD", "VLLM_API_KEY"}),
        "routes": len(open("/proc/net/route").readlines()[1:]),
        "can_write": os.access("bytecode", os.W_OK),
    }
    json.dump({"vllm": json.dumps(seen)}, open(f"{folder}/{number}.json", "w"))
"""


def answer(**fields):
    return Answer(**{"vllm": "1.0", "answered": list(STAGES), "memory": FITS} | fields)


def in_folder(folder, role="model"):
    return ModelSource(role, str(folder), directory=folder)


def about(folder, *flags, **env):
    return Question((in_folder(folder),), flags, env)


def shown(verdict):
    return "\n".join(
        part for part in model_check.as_text(verdict, "m", "spark") if isinstance(part, str)
    )


@pytest.fixture
def model(tmp_path):
    (folder := tmp_path / "my model").mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "modeling.py").write_text("")
    (folder / "w.safetensors").write_bytes(struct.pack("<Q", len(HEADER)) + HEADER + b"DATA")
    return folder


@pytest.fixture
def witness(tmp_path, home, tmp_path_factory, monkeypatch):
    """Return a function that asks questions, and gives what the dry run saw for each."""
    (program := tmp_path / "program").mkdir()
    (program / "__main__.py").write_text(WITNESS)
    monkeypatch.setattr(run, "DRY_RUN", program)

    def ask(engine_name, *questions):
        engine = started(engine_name, home, tmp_path_factory)
        for name in ("root", "bin", "bytecode"):
            (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / "bin/python").write_text('#!/bin/sh\nexec python3 "$@"\n')
        (tmp_path / "bin/python").chmod(0o755)
        bare = Sandbox(engine, tmp_path / "root", tmp_path / "log")
        env = {"PATH": f"{bare.path('bin')}:{engine.search_path()}"}
        sandbox = bare.adding(env, {"bin": tmp_path / "bin"}, {"bytecode": tmp_path / "bytecode"})
        folders = {each.name: each.directory for q in questions for each in q.sources}
        answers = run.ask(sandbox, [Arch(12, 0, "f")], questions, folders)
        return [json.loads(each.vllm) for each in answers]

    return ask


def test_the_dry_run_gets_no_code_and_only_vllms_variables(witness, model):
    with_env = about(model, "--a", VLLM_A="1", LD_PRELOAD="x.so", VLLM_API_KEY="hush")
    first, second, third = witness("host", about(model), with_env, about(model, "--b"))
    assert first["files"] == ["config.json", "w.safetensors"]
    assert first["gpu"] == "NVIDIA GB10"
    assert [seen["flags"] for seen in (first, second, third)] == [[], ["--a"], ["--b"]]
    assert [seen["variables"] for seen in (first, second, third)] == [[], ["VLLM_A"], []]


def test_a_models_code_is_refused_on_the_host(witness, model):
    with pytest.raises(BadInput, match="only in a container"):
        witness("host", about(model, "--trust_remote_code"))


@pytest.mark.slow
def test_a_models_code_runs_with_no_network_and_changes_nothing(witness, model):
    (seen,) = witness("docker", about(model, "--trust-remote-code"))
    assert "modeling.py" in seen["files"]
    assert seen["routes"] == 0
    assert not seen["can_write"]


def test_a_draft_model_is_staged_too(witness, model, tmp_path):
    (draft := tmp_path / "eagle").mkdir()
    (draft / "config.json").write_text("{}")
    flags = ("--speculative-config", json.dumps({"model": str(draft)}))
    (seen,) = witness("host", Question((in_folder(model), in_folder(draft, "draft")), flags))
    staged = json.loads(seen["flags"][1])["model"]
    assert (tmp_path / "root/check/models" / staged / "config.json").exists()
    assert staged.endswith("/eagle")


def test_the_last_word_on_trust_counts():
    assert not replace(
        OTTER, flags=("--trust-remote-code", "--no-trust-remote-code")
    ).trusts_remote_code


def test_only_the_header_of_weights_is_copied(model, tmp_path):
    model_files.stage(model, tmp_path / "staged", with_code=False)
    assert (tmp_path / "staged/w.safetensors").read_bytes()[8:] == HEADER


def test_an_edited_config_is_another_question(model):
    before = model_files.identity(model)
    (model / "config.json").write_text('{"a": 1}')
    assert model_files.identity(model) != before


def test_bad_models_are_named(home, model, tmp_path):
    (model / "config.json").write_text("{")
    with pytest.raises(BadInput, match=r"config\.json is not valid JSON"):
        model_files.stage(model, tmp_path / "staged", with_code=False)
    with pytest.raises(BadInput, match=r"has no config\.json"):
        model_files.locate(home, in_folder(tmp_path))
    with pytest.raises(Unreachable, match="files are not here"):
        model_files.locate(home, OTTER.sources[0], offline=True)


@pytest.mark.network
def test_the_hub_gives_small_files_once(home):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    source = ModelSource("model", name, repository=name)
    folder = model_files.locate(home, source)
    assert json.loads((folder / "config.json").read_text())["model_type"] == "llama"
    assert (folder / "tokenizer.json").exists()
    assert not list(folder.rglob("*.safetensors")) + list(folder.rglob("*.onnx"))
    assert model_files.locate(home, source, offline=True) == folder


def test_a_vllm_that_cannot_be_asked_says_so_and_guesses_nothing(
    home, model, tmp_path, tmp_path_factory
):
    site = tmp_path / "site"
    (site / "vllm-0.1.dist-info").mkdir(parents=True)
    (site / "vllm-0.1.dist-info/METADATA").write_text("Name: vllm\nVersion: 0.1\n")
    (site / "python").symlink_to(sys.executable)
    env = {"PATH": f"{site}:/usr/bin:/bin", "PYTHONPATH": str(site)}
    sandbox = Sandbox(
        started("host", home, tmp_path_factory), tmp_path / "root", tmp_path / "log", env
    )
    question = about(model)
    (found,) = run.ask(sandbox, [GB10.arch], [question], {str(model): model})
    verdict = judge(question, found)
    assert (verdict.ok, verdict.answered, verdict.kernels, verdict.memory) == (False, [], [], None)
    (gap,) = verdict.unanswered
    assert "No module named" in gap.message
    assert "not with 0.1" in gap.hint
    assert shown(verdict).endswith("is not known: the check did not reach its end.")


@pytest.mark.parametrize("failures", [{}, {"kernels": "no data"}])
def test_a_check_that_stopped_says_what_it_did_answer(failures):
    verdict = judge(OTTER, answer(answered=["flags", "model"], failures=failures), log="a.log")
    assert (verdict.ok, verdict.complete, verdict.problems) == (False, False, [])
    assert "Checked: the flags, the model's settings." in shown(verdict)
    assert verdict.unanswered[-1].message.endswith(failures.get("kernels", "crashed"))
    assert "a.log" in verdict.unanswered[-1].hint


def test_kernels_are_cached_missing_or_left_to_run_time():
    modules = {"sampling": LoadedModule(3, True), "fused_moe_120": LoadedModule(96, False)}
    verdict = judge(OTTER, answer(modules=modules, run_time=["Triton"]))
    data = model_check.as_data(verdict, 'a/b --x "y"')
    assert data["ok"] and data["problems"] == []
    assert [(k["name"], k["status"], bool(k["wait_seconds"])) for k in data["kernels"]] == [
        ("fused_moe_120", "missing", True),
        ("sampling", "cached", False),
        ("Triton", "run-time", False),
    ]
    assert tomllib.loads(data["profile_line"]) == {"models": ['a/b --x "y"']}
    assert not judge(
        replace(OTTER, env={"FLASHINFER_DISABLE_JIT": "1"}), answer(modules=modules)
    ).ok


@pytest.mark.parametrize(
    ("remark", "hint"),
    [
        (Remark("flag", "", "--mxfp4-layers"), "--profile mxfp4"),
        (
            Remark("flag", "", "--max-modl-len", ("--max-model-len",)),
            "Did you mean --max-model-len",
        ),
        (Remark("config", "Unknown attention backend: 'B12X_MLA_SPARSE'"), "b12x fork"),
        (Remark("model-type", "", "otter"), "[runtime] overrides"),
        (Remark("architecture", "", "OtterForCausalLM"), "plugin"),
        (Remark("package", "", "timm"), "that has timm"),
    ],
)
def test_a_problem_has_a_next_step(remark, hint):
    (problem,) = judge(OTTER, answer(problems=[remark])).problems
    assert hint in problem.hint


def test_with_mods_only_the_servers_image_gives_an_answer():
    modded, refusal = replace(OTTER, has_mods=True), answer(problems=[Remark("flag", "no --a")])
    for found in (answer(), refusal):
        verdict = judge(modded, found)
        assert (verdict.ok, verdict.problems, verdict.answered) == (False, [], [])
        assert "--engine docker" in verdict.unanswered[0].hint
    assert judge(modded, answer(), in_image=True).ok
    assert judge(modded, refusal, in_image=True).problems


@pytest.mark.parametrize(
    ("changes", "hint"),
    [
        ({"longest_context": 4096}, "4096 tokens fit. Add: -- --max-model-len auto"),
        ({"weights": 200 * GIB, "kv_cache": 0, "longest_context": 0}, "at least 3 Sparks"),
        ({"kv_cache": 50 * GIB}, "--kv-cache-memory-bytes"),
    ],
)
def test_too_little_memory_is_a_problem(changes, hint):
    (problem,) = judge(OTTER, answer(memory=replace(FITS, **changes))).problems
    assert hint in problem.hint


@pytest.mark.parametrize("changes", [{"longest_context": 4096}, {"weights": 200 * GIB}])
def test_rough_figures_neither_refuse_nor_pass_a_shortage(changes):
    verdict = judge(OTTER, answer(memory=replace(FITS, rough=True, **changes)))
    assert (verdict.ok, verdict.problems) == (False, [])
    assert [gap.topic for gap in verdict.unanswered] == ["memory"]
    assert "(rough)" in shown(verdict)


def test_the_compilers_of_missing_modules_are_counted():
    found = answer(modules={"fused_moe_120": LoadedModule(48, False)})
    four, one = judge(OTTER, found), judge(replace(OTTER, env={"MAX_JOBS": "1"}), found)
    assert four.memory.compilers == 4 * one.memory.compilers > 32 * GIB
    found.memory = replace(FITS, weights=80 * GIB, kv_cache=10 * GIB)
    assert [warning.topic for warning in judge(OTTER, found).warnings] == ["memory"]
    found.modules["fused_moe_120"] = LoadedModule(48, True)
    assert judge(OTTER, found).warnings == []


def test_serving_is_all_that_the_table_of_shapes_loads():
    assert set(SERVING) == set().union(*(shape.modules for shape in SHAPES.values()))


def test_a_vllm_outside_the_tested_range_gets_a_note():
    assert untested_note("0.35.1+sm121a.abc") == ""
    assert "not with 0.20.0" in untested_note("0.20.0+sm121a.abc")
