"""Run the dry run in a sandbox that has vLLM, and read its answers."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from sparkwheels.core.device import GB10, Device, device_for
from sparkwheels.core.platforms import Arch
from sparkwheels.engines import Sandbox
from sparkwheels.scripts.key_guard import KEY_VARIABLE
from sparkwheels.serving.check import model_files
from sparkwheels.serving.check.dry_run.answer import Answer
from sparkwheels.serving.check.question import Question
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput
from sparkwheels.util.frozen import fingerprint

DRY_RUN = Path(__file__).with_name("dry_run")
SYSTEM_MEMORY = 6 << 30  # Left to the operating system, whatever the flags say.
# vLLM's processes take 3.3 GiB in all: HOST_MEMORY before its engine starts, and HOST_GROWTH
# afterwards. With unified memory, vLLM counts that growth as working memory.
HOST_MEMORY, HOST_GROWTH = 2700 << 20, 680 << 20


def ask(
    sandbox: Sandbox,
    archs: Sequence[Arch],
    questions: Sequence[Question],
    folders: Mapping[str, Path],
) -> list[Answer]:
    """Answer each question. `folders` has the small files of every source that they name."""
    # vLLM reads some variables as it loads, so only questions that agree in them share a process.
    batches: dict[str, list[int]] = defaultdict(list)
    for number, question in enumerate(questions):
        batches[fingerprint([question.variables, question.trusts_remote_code])].append(number)
    answers: dict[int, Answer] = {}
    for numbers in batches.values():
        batch = [questions[number] for number in numbers]
        answers.update(zip(numbers, _ask_together(sandbox, archs, batch, folders), strict=True))
    return [answers[number] for number in range(len(questions))]


def describe(device: Device) -> dict[str, dict[str, object]]:
    """Return a device and its node's memory, as the dry run's request holds them."""
    is_shared = device.has_unified_memory
    gpu = {
        "name": device.name,
        "major": device.arch.major,
        "minor": device.arch.minor,
        "total_memory": device.memory,
        "multi_processor_count": device.multiprocessors,
        "shared_memory_per_block_optin": device.shared_memory_per_block,
        "is_integrated": is_shared,
    }
    memory: dict[str, object] = {
        "total": device.memory,
        "system": SYSTEM_MEMORY if is_shared else 0,
        "host": HOST_MEMORY if is_shared else 0,
        "host_growth": HOST_GROWTH if is_shared else 0,
    }
    return {"gpu": gpu, "memory": memory}


def parse_answer(data: bytes) -> Answer:
    return TypeAdapter(Answer).validate_json(data)


def version() -> str:
    """Return a hash of the dry run's code and assumptions, on which a kept answer depends."""
    code = [files.sha256(path) for path in sorted(DRY_RUN.glob("*.py"))]
    return fingerprint([describe(GB10), code])


def _ask_together(
    sandbox: Sandbox,
    archs: Sequence[Arch],
    questions: Sequence[Question],
    folders: Mapping[str, Path],
) -> list[Answer]:
    with_code = questions[0].trusts_remote_code
    sources = {source for question in questions for source in question.outside_image}
    if with_code and any(model_files.has_code(folders[source.name]) for source in sources):
        sandbox = _isolated(sandbox)
    work = sandbox.root / "check"
    files.remove(work)
    (work / "models").mkdir(parents=True)
    for source in sources:
        staged = work / "models" / _staged_name(source)
        model_files.stage(folders[source.name], staged, with_code=with_code)
    known = device_for(archs)
    # The compute capability decides the back ends and kernels, so any GPU gets those answers.
    device = known or replace(GB10, name="NVIDIA GPU", arch=archs[-1], has_unified_memory=False)
    hardware = describe(device)
    hardware["memory"]["is_known"] = known is not None
    request = {**hardware, "questions": [_arguments(question) for question in questions]}
    (work / "request.json").write_text(json.dumps(request))
    env = questions[0].variables | _variables(sandbox, device.arch)
    env.pop(KEY_VARIABLE, None)  # It would show on the engine's command line.
    sandbox = sandbox.adding(env, {"lib/dry_run": DRY_RUN})
    sandbox.run("Asking vLLM", "python", "-P", "-m", "dry_run", sandbox.path("check"))
    return [parse_answer((work / f"{n}.json").read_bytes()) for n in range(len(questions))]


def _isolated(sandbox: Sandbox) -> Sandbox:
    """Return a sandbox in which a model's own code can change nothing that outlasts it."""
    if sandbox.engine.name == "host":
        raise BadInput(
            "--trust-remote-code would run the model's own code, which we do only in a container",
            "Use --engine docker or podman, or leave that flag out.",
        )
    return replace(sandbox, readable={**sandbox.readable, **sandbox.writable}, writable={})


def _staged_name(source: ModelSource) -> str:
    """Return where the dry run finds a source. The folder's name is kept, as vLLM looks at it."""
    if source.name == source.repository:
        return source.name
    return f"{fingerprint(source.name)[:8]}/{Path(source.name).name}"


def _arguments(question: Question) -> list[str]:
    """Return the words after `vllm serve`, with each source's name replaced by its staged one."""
    staged = {source.name: _staged_name(source) for source in question.outside_image}
    words = [question.model, *question.flags]
    if not staged:
        return words
    names = re.compile("|".join(map(re.escape, sorted(staged, key=len, reverse=True))))
    return [names.sub(lambda found: staged[found[0]], word) for word in words]


def _variables(sandbox: Sandbox, arch: Arch) -> dict[str, str]:
    return {
        "PYTHONPATH": ":".join(filter(None, [sandbox.path("lib"), sandbox.env.get("PYTHONPATH")])),
        "LD_LIBRARY_PATH": f"{sandbox.env.get('CUDA_HOME', '')}/lib64/stubs",
        # With no driver to ask, these libraries would choose kernels for another GPU.
        "FLASHINFER_CUDA_ARCH_LIST": str(arch),
        "CUTE_DSL_ARCH": arch.sm,
        "FLASHINFER_NO_DOWNLOAD": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "TORCHDYNAMO_DISABLE": "1",
        "OMP_NUM_THREADS": "1",  # The questions are answered in forks, which lose threads.
    }
