"""Summarise a smoke test in a few lines that can be pasted into a public bug report.

It holds no path, host, user, model or profile name, and nothing about the user's own components.
"""

import platform
import re
from collections.abc import Sequence
from importlib.metadata import version

from sparkwheels.core.release import Release
from sparkwheels.publish.smoke.checks import CheckOutcome, Scope
from sparkwheels.publish.smoke.gpu import GpuUnavailable, find_gpu

PUBLIC_RECIPES = ("vllm", "flashinfer", "triton")  # The beginnings of their names.
DETAIL_LENGTH = 160
_PATH = re.compile(r"(?<![\w.])(?:~|\w+:/)?(?:/[^\s/'\"]+)+")
_ADDRESS = re.compile(r"\b\d{1,3}(?:\.\d{1,3}){3}\b|\S+@\S+")


def summarise(
    release: Release,
    scope: Scope,
    outcomes: Sequence[CheckOutcome],
    failed: Sequence[CheckOutcome] = (),
) -> str:
    try:
        gpu = find_gpu(release)
        device = f"{gpu.name}, driver {gpu.driver}"
    except GpuUnavailable as reason:
        device = f"not used: {reason.message}"
    wheels = {w.component: w for w in release.wheels if w.recipe.startswith(PUBLIC_RECIPES)}
    torch = [f"torch {pin.version}" for pin in release.dependencies if pin.name == "torch"]
    kernel = platform.release().partition("-")[0]  # A suffix can name whoever built it.
    lines = [
        f"sparkwheels {version('sparkwheels')}: smoke {'FAILED' if failed else 'passed'}",
        f"GPU: {device}",
        f"System: Linux {kernel}, {release.cpu}, Python {release.python}",
        *(f"{w.name} {w.version} ({len(w.patches)} patches)" for w in wheels.values()),
        *dict.fromkeys(torch),
        "",
    ]
    for outcome in [*outcomes, *failed]:
        result = "FAILED" if outcome in failed else "passed" if outcome.passed else "skipped"
        if wheel := wheels.get(outcome.component):
            detail = _without_personal_details(outcome.detail, scope)
            lines.append(
                f"{result} {wheel.name} {outcome.check} ({outcome.seconds:.0f} s): {detail}"
            )
        elif outcome in failed:
            lines.append("FAILED a check of another component")
    return "\n".join([*lines, ""])


def _without_personal_details(text: str, scope: Scope) -> str:
    """Return the most telling line, without the user's model, flags, paths and addresses."""
    lines = text.strip().splitlines() or [""]
    errors = [line for line in lines if re.search(r"\w(Error|Exception)\b", line)]
    line = (errors or lines)[-1].strip()
    for word in sorted(filter(None, [scope.model, *scope.flags]), key=len, reverse=True):
        line = line.replace(word, "...")
    return _ADDRESS.sub("...", _PATH.sub("...", line))[:DETAIL_LENGTH]
