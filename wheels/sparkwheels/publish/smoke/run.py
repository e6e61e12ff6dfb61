"""Smoke-test a release, either in the builder or in its runtime image."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.core.requirements import name_of
from sparkwheels.engines import Engine, Sandbox
from sparkwheels.index import Index
from sparkwheels.lock import environments
from sparkwheels.lock.environments import BuildHost
from sparkwheels.profile import Profile
from sparkwheels.publish.smoke.checks import CheckOutcome, Scope, depth_passed, run_checks
from sparkwheels.publish.smoke.install import installed
from sparkwheels.util import files


def in_builder(host: BuildHost, index: Index, release: Release, scope: Scope) -> list[CheckOutcome]:
    with _sandbox(host.home, host.engine, release) as bare:  # noqa: SIM117
        with installed(host, index, release, bare.log) as environment:
            sandbox = environments.activate(host, bare, environment)
            outcomes = run_checks(sandbox, release, scope, set(host.base.provides))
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
    jit_cache.touch()
    with _sandbox(home, engine, release) as bare:
        env = {"PYTHONPYCACHEPREFIX": bare.path("home/bytecode")}
        env |= {"CUDA_HOME": cuda_home} if cuda_home else {}
        return run_checks(bare.adding(env, writable={"home": jit_cache}), release, scope, excused)


def record(index: Index, release: Release, outcomes: list[CheckOutcome]) -> None:
    index.record_smoke(release, depth_passed(outcomes), [o.model_dump() for o in outcomes])


@contextmanager
def _sandbox(home: Home, engine: Engine, release: Release) -> Iterator[Sandbox]:
    """Yield a sandbox for one test. A failed test keeps its folder for debugging."""
    home.work.mkdir(parents=True, exist_ok=True)
    root = Path(tempfile.mkdtemp(dir=home.work, prefix="smoke-"))
    log = home.logs / f"smoke-{release.id}.log"
    log.unlink(missing_ok=True)
    yield Sandbox(engine, root, log)
    files.remove(root)
