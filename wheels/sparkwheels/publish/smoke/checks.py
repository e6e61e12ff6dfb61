"""Run the recipes' checks where a release is installed, and say which were skipped and why."""

import fnmatch
import json
import os
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, get_args

from sparkindex.state import GPU_DEPTHS
from sparkwheels import recipes
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.core.release import Release, Wheel
from sparkwheels.engines import Sandbox, emulation
from sparkwheels.publish.smoke.gpu import GpuUnavailable, find_gpu, require_gpu_access
from sparkwheels.publish.smoke.install import check_requirements
from sparkwheels.recipes.base import Check, Depth
from sparkwheels.scripts import SCRIPTS
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import Frozen

DEPTHS: tuple[Depth, ...] = get_args(Depth)
LOADS_AT_ONCE = 4
CORES_PER_GPU_CHECK = 2


@dataclass(frozen=True)
class Scope:
    """Which checks to run, and with what model."""

    slow: bool = False
    gpu: Literal["never", "if it has room", "always"] = "never"
    depths: Collection[Depth] = DEPTHS
    model: str = ""
    flags: Sequence[str] = ()  # For `vllm serve`: of `model` if there is one, else of every case.
    seconds: int = 0  # Overrides each check's own time-out.


class CheckOutcome(Frozen):
    component: str
    check: str
    depth: Depth
    passed: bool  # In a list of outcomes, False means skipped: failures are raised.
    detail: str
    seconds: float = 0


class ChecksFailed(Failure):
    """Some checks failed. The message and the hint are those of the first."""

    def __init__(
        self, first: Failure, failed: Sequence[CheckOutcome], others: Sequence[CheckOutcome]
    ) -> None:
        more = "".join(f"\nAlso failed: {each.component} {each.check}" for each in failed[1:])
        super().__init__(first.message + more, first.hint)
        self.failed, self.others = failed, others


def depth_passed(outcomes: Sequence[CheckOutcome]) -> Depth:
    passed = (outcome.depth for outcome in outcomes if outcome.passed)
    return max(passed, key=DEPTHS.index, default="install")


def checks_of(release: Release) -> list[tuple[Wheel, Check]]:
    """Return every check of the release's wheels, the shallowest first."""
    pairs = [(w, check) for w in release.wheels for check in recipes.find(w.recipe).checks]
    return sorted(pairs, key=lambda pair: (DEPTHS.index(pair[1].depth), pair[1].needs_model))


def has_gpu_checks(release: Release) -> bool:
    return any(check.depth in GPU_DEPTHS for _, check in checks_of(release))


def run_checks(
    sandbox: Sandbox, release: Release, scope: Scope, excused: Collection[str] = ()
) -> list[CheckOutcome]:
    """Run the checks, one depth after another, and stop at the first depth where any fails.

    Packages in `excused` may differ from the release's versions.
    """
    outcomes = []
    if "install" in scope.depths:
        detail = check_requirements(sandbox, release, excused)
        fields = {"component": "all", "check": "installs", "depth": "install"}
        outcomes.append(CheckOutcome.model_validate(fields | {"passed": True, "detail": detail}))
    try:
        gpu_checks_at_once, obstacle = _gpu_checks_at_once(sandbox, release, scope), ""
    except GpuUnavailable as reason:
        gpu_checks_at_once, obstacle = 1, reason.message

    def run(pair: tuple[Wheel, Check]) -> tuple[CheckOutcome, Failure | None]:
        wheel, check = pair
        start, failure = time.monotonic(), None
        passed, detail = False, _reason_to_skip(release, scope, check, obstacle)
        try:
            if not detail:
                passed, detail = _run_check(sandbox, release, scope, wheel, check)
        except Failure as error:
            failure, detail = error, error.message
        outcome = CheckOutcome(
            component=wheel.component,
            check=check.title,
            depth=check.depth,
            passed=passed,
            detail=detail,
            seconds=round(time.monotonic() - start, 1),
        )
        return outcome, failure

    chosen = [
        (wheel, check)
        for wheel, check in checks_of(release)
        if check.depth in scope.depths and (scope.model or not check.needs_model)
    ]
    # The user's model takes most of the memory, so it forms a group of its own.
    for (depth, _), group in groupby(chosen, key=lambda pair: (pair[1].depth, pair[1].needs_model)):
        at_once = gpu_checks_at_once if depth in GPU_DEPTHS else LOADS_AT_ONCE
        with ThreadPoolExecutor(at_once) as pool:
            try:
                results = list(pool.map(run, group))
            except BaseException:
                sandbox.engine.stop()
                raise
        outcomes += [outcome for outcome, failure in results if not failure]
        if failures := [failure for _, failure in results if failure]:
            failed = [outcome for outcome, failure in results if failure]
            raise ChecksFailed(failures[0], failed, outcomes)
    return outcomes


def _gpu_checks_at_once(sandbox: Sandbox, release: Release, scope: Scope) -> int:
    """Return how many GPU checks to run side by side, or raise `GpuUnavailable`."""
    if scope.gpu == "never" or not has_gpu_checks(release):
        raise GpuUnavailable("wheels.smoke runs it")
    room = find_gpu(release).room()
    if not room and scope.gpu != "always":
        raise GpuUnavailable("the GPU has no room for it now")
    require_gpu_access(sandbox)
    return max(1, min(room, (os.cpu_count() or 1) // CORES_PER_GPU_CHECK))


def _reason_to_skip(release: Release, scope: Scope, check: Check, gpu_obstacle: str) -> str:
    findings: Any = release.audit.get("findings", [])
    if check.slow and not scope.slow:
        return "image.build and wheels.smoke run it"
    if excuses := fnmatch.filter((finding["id"] for finding in findings), check.excused_by):
        return f"the profile accepts {excuses[0]}"
    return gpu_obstacle if check.depth in GPU_DEPTHS else ""


def _run_check(
    sandbox: Sandbox, release: Release, scope: Scope, wheel: Wheel, check: Check
) -> tuple[bool, str]:
    """Run one check. Return whether it passed or skipped itself, and what it said."""
    name = "-".join(filter(None, [wheel.component, check.function, check.argument]))
    log = sandbox.log.with_name(f"{sandbox.log.stem}-{name}.log")
    log.unlink(missing_ok=True)
    is_emulated = release.cpu != parse_cpu()
    seconds = scope.seconds or check.seconds * (emulation.SLOWDOWN if is_emulated else 1)
    context = {
        "name": wheel.name,
        "version": wheel.version,
        "arch": release.arch,
        "seconds": seconds,
        "argument": check.argument,
        "flags": scope.flags if check.needs_model or not scope.model else (),
    }
    sandbox = replace(sandbox, log=log, gpu=check.depth in GPU_DEPTHS)
    if check.needs_model:
        sandbox, context["model"] = _with_model(sandbox, scope.model)
    argv = ["python", "-P", sandbox.script(SCRIPTS / "run_check.py"), sandbox.script(check.script)]
    argv += [check.function, str(seconds), json.dumps(context), sandbox.path(name)]
    if not sandbox.gpu and (cuda_home := sandbox.env.get("CUDA_HOME")):
        argv = with_driver_stub(sandbox, cuda_home, argv)
    sandbox.run(label := f"Smoke: {wheel.component} {check.title}", *argv)
    verdict, detail = json.loads((sandbox.root / name).read_text())
    if verdict == "failed":
        raise Failure(f"{label} failed:\n{detail}", f"Log: {log}")
    return verdict == "passed", detail


def with_driver_stub(sandbox: Sandbox, cuda_home: str, argv: list[str]) -> list[str]:
    """Wrap a command so that CUDA libraries load with no driver, from the toolkit's stub.

    They ask for libcuda.so.1, and the stub is libcuda.so, so a link is needed. A shell appends it
    to LD_LIBRARY_PATH, because the image's own value is known only inside the container.
    """
    link = sandbox.root / "stubs/libcuda.so.1"
    link.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):  # Checks run side by side.
        link.symlink_to(f"{cuda_home}/lib64/stubs/libcuda.so")
    script = 'LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$0" exec "$@"'
    return ["sh", "-c", script, sandbox.path("stubs"), *argv]


def _with_model(sandbox: Sandbox, model: str) -> tuple[Sandbox, str]:
    """Mount the user's model: a directory, or else the Hugging Face cache that holds it."""
    if Path(model).is_dir():
        return sandbox.adding(readable={"model": Path(model).resolve()}), sandbox.path("model")
    cache = Path(os.environ.get("HF_HOME") or Path.home() / ".cache/huggingface")
    if not cache.is_dir():
        raise Failure(f"{model} is not a directory, and there is no {cache}", "Download it first.")
    env = {"HF_HOME": sandbox.path("huggingface"), "HF_HUB_OFFLINE": "1"}
    return sandbox.adding(env, writable={"huggingface": cache}), model
