"""A GB10's vLLM accepts the models that smoke serves, so that they cannot block a good release."""

import shutil
from pathlib import Path

from sparkwheels.core.device import GB10
from sparkwheels.recipes.flashinfer.serving import SERVING
from sparkwheels.recipes.vllm.serve_check import answers
from sparkwheels.recipes.vllm.serve_check.cases import CASES
from sparkwheels.serving.check import Question, run
from sparkwheels.serving.model_recipes.model_sources import ModelSource


def test_the_cases_start_and_reach_the_gemm_and_moe_modules(sandbox):
    shutil.copy(Path(__file__).with_name("write_seeded_models.py"), sandbox.root)
    shutil.copytree(Path(answers.__file__).parent, sandbox.root / "serve_check")
    sandbox.run("", "python", "write_seeded_models.py")

    cases = {name: case for name, case in CASES.items() if name != "default"}  # As "eager" here.
    folders = {str(sandbox.root / name): sandbox.root / name for name in cases}
    questions = [
        Question((ModelSource("model", name, directory=folder),), (*answers.FLAGS, *case.flags))
        for (name, folder), case in zip(folders.items(), cases.values(), strict=True)
    ]
    found = dict(zip(cases, run.ask(sandbox, [GB10.arch], questions, folders), strict=True))

    assert {name: answer.problems for name, answer in found.items() if answer.problems} == {}
    modules = {name: set(answer.modules) - {"sampling"} for name, answer in found.items()}
    loaded = set().union(*modules.values())
    assert {"gemm", "gemm_sm120", "fp4_gemm_cutlass_sm120", "fused_moe_120"} <= loaded
    assert loaded <= set(SERVING)  # Or `spark` would skip a case.
    assert not any(modules[name] for name, case in cases.items() if case.same_kernels_everywhere)
