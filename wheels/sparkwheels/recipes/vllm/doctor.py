"""The checks that `doctor` makes for vLLM."""

from difflib import get_close_matches
from pathlib import Path

from sparkwheels.recipes.doctor import CheckResult, DoctorContext
from sparkwheels.util.console import listing

PACKAGE = "vllm"
NCCL_VARIABLE = "VLLM_NCCL_SO_PATH"  # Names an NCCL for vLLM to load beside torch's.
PROBE = Path(__file__).with_name("doctor_probe.py")
NO_VLLM = CheckResult("skipped", "vLLM is not installed")


def triton_kernels(context: DoctorContext) -> CheckResult:
    """Check that no other triton_kernels is imported in place of vLLM's."""
    if not context.has_server:
        return NO_VLLM
    if other := context.call(PROBE, "shadowing_triton_kernels"):
        hint = "Run `pip uninstall triton_kernels`, or take it off PYTHONPATH."
        return CheckResult("failed", f"{other} shadows vLLM's own copy", hint)
    return CheckResult("ok", "nothing shadows vLLM's own copy")


def variables(context: DoctorContext) -> CheckResult:
    """Check that this vLLM knows each VLLM_* variable that is set."""
    if not context.has_server:
        return NO_VLLM
    answer = context.call(PROBE, "variables")
    if not (known := answer["known"]):
        return CheckResult("skipped", "this vLLM does not list its variables in envs.py")
    vllm = f"vLLM {context.versions.get('vllm', '')}".strip()
    names = sorted(
        name for name in {*answer["set"], *context.outside_variables} if name.startswith("VLLM_")
    )
    unknown = [name for name in names if name not in known]
    if not unknown:
        return CheckResult("ok", f"{vllm} knows every VLLM_* variable that is set ({len(names)})")
    removed = [name for name in unknown if name in answer["removed"]]
    hints = [f"{name} stops vLLM from starting. {answer['removed'][name]}" for name in removed]
    for name in unknown:
        hints += [f"Did you mean {near}?" for near in get_close_matches(name, known, 1, 0.9)]
    return CheckResult(
        "failed" if removed else "warning",
        f"{vllm} does not know {listing(unknown)}",
        " ".join(hints) or "Unset it. Many have become flags: see `vllm serve --help=all`.",
    )
