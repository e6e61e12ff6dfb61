"""Smoke-test a release, either in the builder or in its runtime image, and record the result."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from sparkindex.state import GPU_DEPTHS
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.core.requirements import name_of
from sparkwheels.engines import Engine, Sandbox
from sparkwheels.index import Index
from sparkwheels.lock import environments
from sparkwheels.lock.environments import BuildHost
from sparkwheels.profile import Profile
from sparkwheels.publish.smoke.checks import (
    CheckOutcome,
    ChecksFailed,
    Scope,
    depth_passed,
    run_checks,
)
from sparkwheels.publish.smoke.gpu import find_gpu
from sparkwheels.publish.smoke.install import installed
from sparkwheels.util import files


def in_builder(host: BuildHost, index: Index, release: Release, scope: Scope) -> list[CheckOutcome]:
    with (
        new_sandbox(host.home, host.engine, release) as bare,
        installed(host, index, release, bare.log) as environment,
    ):
        sandbox = environments.activate(host, bare, environment)
        outcomes = check(host.home, sandbox, release, scope, host.base.provides)
    record(index, release, outcomes)
    return outcomes


def in_image(
    profile: Profile,
    home: Home,
    engine: Engine,
    release: Release,
    scope: Scope,
    cuda_home: str,
    jit_cache: Path,
) -> list[CheckOutcome]:
    """Run the checks in an image. `jit_cache` keeps compiled kernels for later images."""
    excused = {*profile.base.provides, *map(name_of, profile.image.replace)}
    jit_cache.mkdir(parents=True, exist_ok=True)
    jit_cache.touch()  # Pruning goes by its time.
    with new_sandbox(home, engine, release) as bare:
        env = {"CUDA_HOME": cuda_home} if cuda_home else {}
        return check(home, bare.adding(env, writable={"home": jit_cache}), release, scope, excused)


def check(
    home: Home, sandbox: Sandbox, release: Release, scope: Scope, excused: Collection[str] = ()
) -> list[CheckOutcome]:
    """Run the checks, and remember how the release fared on this machine's GPU."""
    try:
        outcomes = run_checks(sandbox, release, scope, excused)
    except ChecksFailed as failure:
        # The user's own model or flags may be at fault, and then the release is not.
        if failure.failed[0].depth in GPU_DEPTHS and not (scope.model or scope.flags):
            gpu_mark(home, release, "failed").touch()
        raise
    if depth_passed(outcomes) in GPU_DEPTHS:
        gpu_mark(home, release, "passed").touch()
        if "serve" in scope.depths:
            gpu_mark(home, release, "failed").unlink(missing_ok=True)
    return outcomes


def gpu_mark(home: Home, release: Release, verdict: str) -> Path:
    """Return the empty file that exists once the release has "passed" or "failed" on the GPU."""
    (folder := home.root / "run/gpu").mkdir(parents=True, exist_ok=True)
    return folder / f"{release.id}.{verdict}"


def record(index: Index, release: Release, outcomes: list[CheckOutcome]) -> None:
    depth, checks = depth_passed(outcomes), [outcome.model_dump() for outcome in outcomes]
    if depth in GPU_DEPTHS:
        gpu = find_gpu(release)
        index.record_smoke(release, depth, checks, gpu.name, gpu.driver)
    else:
        index.record_smoke(release, depth, checks)


@contextmanager
def new_sandbox(home: Home, engine: Engine, release: Release) -> Iterator[Sandbox]:
    """Yield a sandbox for one test. A failed test keeps its folder for debugging."""
    home.work.mkdir(parents=True, exist_ok=True)
    root = Path(tempfile.mkdtemp(dir=home.work, prefix="smoke-"))
    log = home.logs / f"smoke-{release.id}.log"
    log.unlink(missing_ok=True)
    yield Sandbox(engine, root, log)
    files.remove(root)
