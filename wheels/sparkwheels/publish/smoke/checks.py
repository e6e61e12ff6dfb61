"""Run the recipes' checks where a release is installed, and say which were skipped and why."""

import fnmatch
import json
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

from sparkwheels import recipes
from sparkwheels.core.platforms import Arch, parse_cpu
from sparkwheels.core.release import Release, Wheel
from sparkwheels.engines import Sandbox
from sparkwheels.publish.smoke.install import check_requirements
from sparkwheels.recipes.base import Check, Depth
from sparkwheels.scripts import SCRIPTS
from sparkwheels.util import process
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import Frozen

DEPTHS: tuple[Depth, ...] = get_args(Depth)
GPU_DEPTHS = ("kernels", "serve")
EMULATION_SLOWDOWN = 10


@dataclass(frozen=True)
class Scope:
    """Which checks to run, and with what model."""

    slow: bool = False
    gpu: bool = False
    model: str = ""
    flags: Sequence[str] = ()
    seconds: int = 0  # Overrides each check's own time-out.


class CheckOutcome(Frozen):
    component: str
    check: str
    depth: Depth
    passed: bool  # False means skipped, because a failed check raises.
    detail: str


def depth_passed(outcomes: Sequence[CheckOutcome]) -> Depth:
    return max((outcome.depth for outcome in outcomes if outcome.passed), key=DEPTHS.index)


def gpu_obstacle(release: Release) -> str | None:
    """Return the reason why this machine cannot run the release's kernels, if there is one."""
    if not shutil.which("nvidia-smi"):
        return "this machine has no NVIDIA driver"
    try:
        query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
        gpu = Arch.parse(process.run(query, timeout=60).split()[0])
    except (Failure, ValueError, IndexError):
        return "nvidia-smi finds no GPU"
    if any(Arch.parse(arch).runs_on(gpu) for arch in release.arch):
        return None
    return f"this GPU is {gpu}, and the release is for {', '.join(release.arch)}"


def run_checks(
    sandbox: Sandbox, release: Release, scope: Scope, excused: set[str]
) -> list[CheckOutcome]:
    """Run every recipe's checks. Packages in `excused` may differ from the release's versions."""
    detail = check_requirements(sandbox, release, excused)
    outcomes = [
        CheckOutcome(component="all", check="installs", depth="install", passed=True, detail=detail)
    ]
    obstacle = gpu_obstacle(release) if scope.gpu else "wheels.smoke runs it"
    findings: Any = release.audit.get("findings", [])
    accepted = [finding["id"] for finding in findings]

    def run(pair: tuple[Wheel, Check]) -> CheckOutcome:
        wheel, check = pair
        skipped = obstacle if check.depth in GPU_DEPTHS else None
        if excuses := fnmatch.filter(accepted, check.excused_by):
            skipped = f"the profile accepts {excuses[0]}"
        if check.slow and not scope.slow:
            skipped = "image.build and wheels.smoke run it"
        return CheckOutcome(
            component=wheel.component,
            check=check.title,
            depth=check.depth,
            passed=not skipped,
            detail=skipped or _run_check(sandbox, release, scope, wheel, check),
        )

    pairs = [
        (wheel, check) for wheel in release.wheels for check in recipes.find(wheel.recipe).checks
    ]
    pairs.sort(key=lambda pair: DEPTHS.index(pair[1].depth))
    with ThreadPoolExecutor(4) as pool:
        try:
            for _, group in groupby(pairs, key=lambda pair: pair[1].depth):
                outcomes += pool.map(run, group)
        except BaseException:
            sandbox.engine.stop()
            raise
    return outcomes


def _run_check(sandbox: Sandbox, release: Release, scope: Scope, wheel: Wheel, check: Check) -> str:
    name = f"{wheel.component}-{check.function}"
    log = sandbox.log.with_name(f"{sandbox.log.stem}-{name}.log")
    log.unlink(missing_ok=True)
    slowdown = 1 if release.cpu == parse_cpu() else EMULATION_SLOWDOWN
    seconds = scope.seconds or check.seconds * slowdown
    context = {
        "name": wheel.name,
        "version": wheel.version,
        "arch": release.arch,
        "seconds": seconds,
    }
    context |= {"model": scope.model, "flags": scope.flags}
    sandbox = replace(sandbox, log=log, gpu=check.depth in GPU_DEPTHS)
    if check.depth == "serve" and scope.model:
        sandbox, context["model"] = _with_model(sandbox, scope.model)
    argv = ["python", "-P", sandbox.script(SCRIPTS / "run_check.py"), sandbox.script(check.script)]
    argv += [check.function, str(seconds), json.dumps(context), sandbox.path(name)]
    if not sandbox.gpu and (cuda_home := sandbox.env.get("CUDA_HOME")):
        argv = with_driver_stub(sandbox, cuda_home, argv)
    sandbox.run(f"Smoke: {wheel.component} {check.title}", *argv)
    return (sandbox.root / name).read_text()


def with_driver_stub(sandbox: Sandbox, cuda_home: str, argv: list[str]) -> list[str]:
    """Return a command in which libraries load with no driver, because they find its stub.

    They ask for libcuda.so.1, and a toolkit has only libcuda.so. The image's own library path,
    which only a shell inside can read, stays in front.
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
