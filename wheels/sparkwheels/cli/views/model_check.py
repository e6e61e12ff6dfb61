"""What models.check prints."""

import json
from dataclasses import asdict

from sparkwheels.cli import hints
from sparkwheels.serving.check.dry_run.answer import Memory
from sparkwheels.serving.check.verdict import QUESTIONS, Kernel, Problem, Verdict, gibibytes
from sparkwheels.util import console


def as_data(verdict: Verdict, entry: str) -> dict[str, object]:
    return {"ok": verdict.ok, **asdict(verdict), "profile_line": _profile_line(entry)}


def as_text(verdict: Verdict, entry: str, profile: str) -> list[console.Printable]:
    """`entry` is how a profile's `models` would name this model and its flags."""
    facts = {
        "vLLM": verdict.vllm,
        "Architecture": verdict.architecture,
        "Quantisation": verdict.quantization,
        "Attention": ", ".join(verdict.attention),
        **(_memory(verdict.memory) if verdict.memory else {}),
    }
    parts: list[console.Printable] = [
        f"{name:<14}{value}" for name, value in facts.items() if value
    ]
    if verdict.kernels:
        rows = [(kernel.status, _wait(kernel), kernel.name) for kernel in verdict.kernels]
        parts += ["", console.table(("status", "first use", "kernel"), rows)]
    if any(kernel.status == "missing" for kernel in verdict.kernels):
        advice = f"To build the missing ones ahead, start pins/{profile}.toml with this line."
        advice += " `sparkwheels init` makes that file, if you have none."
        parts += ["", hints.with_user_flags(advice), f"  {_profile_line(entry)}"]
    remarks = [_remark("note", warning) for warning in verdict.warnings]
    remarks += [_remark("problem", problem) for problem in verdict.problems]
    remarks += [_remark("not known", gap) for gap in verdict.unanswered]
    if verdict.unanswered:
        answered = ", ".join(QUESTIONS[stage] for stage in verdict.answered)
        remarks.append(f"Checked: {answered or 'nothing'}.")
    return [*parts, "", *remarks, _conclusion(verdict)]


def _profile_line(entry: str) -> str:
    return f"models = [{json.dumps(entry, ensure_ascii=False)}]"


def _memory(memory: Memory) -> dict[str, str]:
    where = "one Spark" if memory.nodes == 1 else f"each of {memory.nodes} Sparks"
    rough = " (rough)" if memory.rough else ""
    others = [("vLLM's processes", memory.host), ("compilers", memory.compilers)]
    longest = "not known" if memory.longest_context is None else memory.longest_context
    return {
        "Memory": f"{gibibytes(memory.budget)} may be used on {where}{rough}",
        "  weights": gibibytes(memory.weights),
        "  working": gibibytes(memory.working),
        "  KV cache": gibibytes(memory.kv_cache),
        "Besides": ", ".join(f"{gibibytes(size)} for {use}" for use, size in others if size),
        "Context": f"{memory.context} tokens; the longest that fits is {longest}",
    }


def _wait(kernel: Kernel) -> str:
    if kernel.wait_seconds:
        return _about(kernel.wait_seconds)
    return "compiled once" if kernel.status == "run-time" else ""


def _about(seconds: int) -> str:
    return f"about {seconds} s" if seconds < 90 else f"about {round(seconds / 60)} min"


def _remark(label: str, problem: Problem) -> str:
    return f"{label}: {problem.message}" + (f"\n  {problem.hint}" if problem.hint else "")


def _conclusion(verdict: Verdict) -> str:
    if verdict.problems:
        return "It will not start."
    if not verdict.complete:
        return "Whether it will start is not known: the check did not reach its end."
    if wait := sum(kernel.wait_seconds or 0 for kernel in verdict.kernels):
        return f"It should start, after {_about(wait)} of compiling FlashInfer's modules."
    return "It should start, and FlashInfer has nothing to compile."
