"""The whole flow: lock, plan, build, audit, stage, smoke, promote."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from sparkwheels import console, environments, index, publish
from sparkwheels.build import store
from sparkwheels.build.budget import Budget
from sparkwheels.build.store import Result
from sparkwheels.engines import base_image
from sparkwheels.lock import file, refresh
from sparkwheels.lock.model import Lock
from sparkwheels.plan import Target, plan
from sparkwheels.project import Project
from sparkwheels.reach import naming_alternatives
from sparkwheels.release import Release

Builder = Callable[[Project, Sequence[Target], Mapping[str, Result], Budget], dict[str, Result]]


@dataclass(frozen=True)
class Request:
    budget: Budget
    only: Collection[str] = ()  # Build just these components, and what they need.
    locked: bool = False
    promote: bool = True
    builder: Builder | None = None  # In place of building on this host.


@dataclass(frozen=True)
class Run:
    results: Mapping[str, Result]
    release: Release | None = None  # None while some component has no wheel.
    promoted: bool = False
    seconds: Mapping[str, float] = field(default_factory=dict)  # By stage.


def run(project: Project, request: Request) -> Run:
    with project.home.in_use():
        return _run(project, request)


def _run(project: Project, request: Request) -> Run:
    seconds: dict[str, float] = {}

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        seconds[name] = time.monotonic() - start

    with naming_alternatives(project):
        with stage("lock"):
            lock = refresh.current(project, locked=request.locked)
            targets = plan(project, lock)
        console.say(f"Engine: {project.engine.name} ({project.engine.toolchain.system})")
        with stage("build"):
            results = _gather(project, lock, targets, request)
    if len(results) < len(targets):
        return Run(results, seconds=seconds)
    live = index.promoted(project.home, project.name, project.cpu)
    if live and live.id == publish.describe(project, lock, results).id:
        return Run(results, live, promoted=True)

    from sparkwheels.smoke import run as smoke
    from sparkwheels.smoke.checks import Scope

    with index.connect(project.home, project.vault.upstream) as client:
        with stage("audit and stage"):
            release, results = publish.stage(project, lock, client, targets, results)
        if not index.smoke_depth(project.home, project.name, release.id):
            with stage("smoke"):
                smoke.in_builder(project, client, release, Scope())
        if promote := request.promote and not project.one_off:
            client.promote(release)
    return Run(results, release, promote, seconds)


def _gather(
    project: Project, lock: Lock, targets: Mapping[str, Target], request: Request
) -> dict[str, Result]:
    """Each wheel from the nearest place that has it: this host, the index, a compiler."""
    home = project.home
    results = {name: found for name in targets if (found := store.find(home, targets[name]))}
    if len(results) < len(targets) and index.is_remote():
        lacking = [target for name, target in targets.items() if name not in results]
        with index.connect(home) as client:
            results |= publish.fetch_all(home, client, lacking, project.cpu)
    wanted = {name for last in request.only or targets for name in project.profile.closure(last)}
    if missing := [targets[name] for name in targets if name in wanted and name not in results]:
        from sparkwheels.build.run import build_all

        if len(results) + len(missing) == len(targets):  # Smoke will need these, hours from now.
            project.vault.fetch_all(environments.wheels_for(project, lock.runtime.packages))
        index.claim(home, project.name, [target.locked.name for target in targets.values()])
        if not (request.locked or project.one_off):
            _pin_base_on_first_use(project, lock)
        results = (request.builder or build_all)(project, missing, results, request.budget)
    return {name: results[name] for name in targets if name in results}


def _pin_base_on_first_use(project: Project, lock: Lock) -> None:
    program = project.engine.name
    if program != "host" and base_image.was_pulled(program, project.base, project.cpu):
        from sparkwheels.lock.base import pin_base

        if (pinned := pin_base(project, lock)) != lock:
            file.write(project.workspace.lock_to_write(project.name), pinned)
