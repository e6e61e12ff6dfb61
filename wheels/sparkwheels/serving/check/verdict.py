"""Turn a dry run's answer into what the user is told."""

from dataclasses import dataclass, replace
from typing import Literal

from sparkwheels.recipes.flashinfer.costs import module_cost
from sparkwheels.serving.check import advice
from sparkwheels.serving.check.dry_run.answer import STAGES, Answer, Memory, Remark, Stage
from sparkwheels.serving.check.question import Question
from sparkwheels.serving.vllm_flags import IMAGE_JOBS

QUESTIONS: dict[Stage, str] = {
    "flags": "the flags",
    "model": "the model's settings",
    "weights": "the weights and back ends",
    "kernels": "the kernels",
    "memory": "the working memory",
    "context": "the longest context",
    "server": "the scheduler and API server",
}


@dataclass(frozen=True)
class Problem:
    topic: str
    message: str
    hint: str = ""


@dataclass(frozen=True)
class Kernel:
    name: str
    status: Literal["cached", "missing", "run-time"]
    wait_seconds: int | None = None  # An estimate for its first use, where we have one.


@dataclass(frozen=True)
class Verdict:
    problems: list[Problem]  # Each is certain to stop the server from starting.
    warnings: list[Problem]
    unanswered: list[Problem]  # What the check could not find out, and why.
    answered: list[Stage]
    complete: bool  # Every stage was answered.
    vllm: str
    architecture: str
    quantization: str
    attention: list[str]
    kernels: list[Kernel]
    memory: Memory | None

    @property
    def ok(self) -> bool:
        return self.complete and not self.problems


def judge(question: Question, answer: Answer, *, in_image: bool = False, log: str = "") -> Verdict:
    """Turn an answer into a verdict. With `in_image`, it came from the server's own image."""
    problems = [_with_hint(remark) for remark in answer.problems]
    warnings = [_with_hint(remark) for remark in answer.warnings]
    answered, unanswered = list(answer.answered), _unanswered(answer, log)
    jobs = _compile_jobs(question)
    missing = {name: module.files for name, module in answer.modules.items() if not module.cached}

    memory = answer.memory and _with_compilers(answer.memory, missing, jobs)
    if memory and (shortage := _shortage(memory)):
        if memory.rough:
            message = f"by rough figures, {shortage.message}"
            unanswered.append(replace(shortage, message=message))
            answered = [stage for stage in answered if stage not in ("memory", "context")]
        else:
            problems.append(shortage)
    elif memory and memory.weights + memory.working + memory.compilers > memory.available:
        message = f"beside the model, {jobs} compilers would need {gibibytes(memory.compilers)}"
        warnings.append(Problem("memory", message, advice.FOR_COMPILERS))

    if question.env.get("FLASHINFER_DISABLE_JIT"):
        for name in sorted(missing):
            message = f"{name} is not in the jit-cache, and FLASHINFER_DISABLE_JIT is set"
            problems.append(Problem("kernel", message, "Build it, or leave that variable out."))

    if question.needs_image and not in_image:  # We asked a vLLM that will not be the one to run.
        message = "the check ran without the recipe's mods and image, which can change any answer"
        unanswered.append(Problem("unchecked", message, advice.FOR_MODS))
        problems, warnings, answered = [], [*warnings, *problems], []

    kernels = [_module(name, missing.get(name), jobs) for name in sorted(answer.modules)]
    return Verdict(
        problems=problems,
        warnings=warnings,
        unanswered=unanswered,
        answered=[stage for stage in STAGES if stage in answered],
        complete=set(answered) == set(STAGES),
        vllm=answer.vllm,
        architecture=answer.architecture,
        quantization=answer.quantization,
        attention=answer.attention,
        kernels=[*kernels, *(Kernel(name, "run-time") for name in sorted(answer.run_time))],
        memory=memory,
    )


def gibibytes(size: int) -> str:
    return f"{size / (1 << 30):.1f} GiB"


def _with_hint(remark: Remark) -> Problem:
    return Problem(remark.topic, remark.message, advice.next_step(remark))


def _unanswered(answer: Answer, log: str) -> list[Problem]:
    """Group the stages that have no answer by their cause."""
    causes: dict[str, list[str]] = {}
    # A stage that was never reached gets the cause of the last one that failed. If vLLM refused
    # the model, that explains it already.
    cause = "" if answer.problems else "the dry run crashed"
    for stage in STAGES:
        cause = answer.failures.get(stage, cause)
        if cause and stage not in answer.answered:
            causes.setdefault(cause, []).append(QUESTIONS[stage])
    hint = advice.for_unanswered(answer.vllm, log)
    return [
        Problem("unchecked", f"could not check {', '.join(stages)}: {cause}", hint)
        for cause, stages in causes.items()
    ]


def _compile_jobs(question: Question) -> int:
    given = question.env.get("MAX_JOBS", "")
    return max(int(given), 1) if given.isdecimal() else IMAGE_JOBS


def _with_compilers(memory: Memory, missing: dict[str, int], jobs: int) -> Memory:
    """Add what the most demanding of the missing modules takes to compile."""
    needs = [module_cost(name).memory * min(files, jobs) for name, files in missing.items()]
    return replace(memory, compilers=max(needs, default=0))


def _shortage(memory: Memory) -> Problem | None:
    needed = memory.weights + memory.working + memory.kv_cache
    if needed > memory.budget:
        message = (
            f"it needs {gibibytes(needed)} on each of {memory.nodes} Spark(s), "
            f"and may use {gibibytes(memory.budget)}"
        )
    elif memory.longest_context is not None and memory.longest_context < memory.context:
        message = (
            f"a context of {memory.context} tokens does not fit in the "
            f"{gibibytes(memory.kv_cache)} that is left for the KV cache"
        )
    else:
        return None
    return Problem("memory", message, advice.for_memory(memory))


def _module(name: str, files_to_compile: int | None, jobs: int) -> Kernel:
    if files_to_compile is None:
        return Kernel(name, "cached")
    at_once = max(min(files_to_compile, jobs), 1)
    return Kernel(name, "missing", round(module_cost(name).cpu_seconds / at_once))
