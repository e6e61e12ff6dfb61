"""The whole flow: lock, plan, build, audit, stage, smoke, promote."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sparkwheels import index
from sparkwheels.builder import store
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.fetch import find_or_fetch
from sparkwheels.builder.plan import Target, plan, plan_other_pythons
from sparkwheels.builder.store import Result
from sparkwheels.core.pins import PackageFile
from sparkwheels.core.release import Release
from sparkwheels.engines import base_image
from sparkwheels.lock import environments
from sparkwheels.lock.model import Lock
from sparkwheels.publish.stage import describe, stage
from sparkwheels.util import console
from sparkwheels.util.errors import Unreachable
from sparkwheels.workflows.building.alternatives import naming_alternatives
from sparkwheels.workflows.building.promotion import Promoter
from sparkwheels.workflows.pins.locking import current_lock, reread_metadata, save_base
from sparkwheels.workflows.project import Project

Builder = Callable[[Project, Sequence[Target], Mapping[str, Result], Budget], dict[str, Result]]


@dataclass(frozen=True)
class BuildRequest:
    budget: Budget
    only: Collection[str] = ()  # Build just these components, and what they need.
    locked: bool = False
    promote: bool = True
    builder: Builder | None = None  # In place of building on this host.
    ignore_disk: bool = False  # Build even if the disk looks too small.


@dataclass(frozen=True)
class BuildOutcome:
    results: Mapping[str, Result]
    release: Release | None = None  # None while some component has no wheel.
    promoted: bool = False
    seconds: Mapping[str, float] = field(default_factory=dict)  # By stage.
    lock: Lock | None = None  # What the release was built from.


@dataclass(frozen=True)
class _WheelSet:
    """The wheels that a lock asks for, and those of them that exist, by component."""

    lock: Lock
    targets: Mapping[str, Target]
    results: Mapping[str, Result]


def run(project: Project, request: BuildRequest) -> BuildOutcome:
    """Take a profile from its lock to a promoted release, doing only what is not done yet."""
    seconds: dict[str, float] = {}
    promoter = Promoter(project.home, wanted=request.promote and not project.one_off)
    pin_base = not (project.workspace.lock_to_read(project.name) or request.locked)
    with project.home.in_use():
        with naming_alternatives(project):
            with _timed(seconds, "lock"):
                lock = current_lock(project, locked=request.locked)
            console.say(f"Engine: {project.engine.name} ({project.engine.toolchain.system})")
            if project.profile.models:
                with _timed(seconds, "models"):
                    lock = _lock_models(project, lock, request)
            with _timed(seconds, "build"):
                wheels = _get_wheels(project, lock, request, pin_base=pin_base)
        if len(wheels.results) < len(wheels.targets):
            return BuildOutcome(wheels.results, seconds=seconds)

        everything = _with_other_pythons(project, wheels, request.budget)
        live = _already_live(project, everything)
        if live and _is_intact_on_index(project, live):
            promoter.confirm(live)
            return BuildOutcome(wheels.results, live, promoted=True, lock=wheels.lock)
        if _verified(project, everything, everything.results) != everything.results:
            wheels = _get_wheels(project, wheels.lock, replace(request, only=()))
            everything = _with_other_pythons(project, wheels, request.budget)

        with _connecting(project) as get_client:
            with _timed(seconds, "audit and stage"):
                release, staged = _stage(project, get_client, everything)
            if not index.smoke_depth(project.home, project.name, release.id):
                with _timed(seconds, "smoke"):
                    _smoke(project, get_client(), release)
        promoted = promoter.promote(release) or bool(live and live.id == release.id)
        results = {name: staged[name] for name in wheels.targets}
        return BuildOutcome(results, release, promoted, seconds, wheels.lock)


def build_here(
    project: Project,
    targets: Sequence[Target],
    ready: Mapping[str, Result],
    budget: Budget,
    meanwhile: Callable[[], None] = lambda: None,
) -> dict[str, Result]:
    from sparkwheels.builder.run import build_all  # A run with nothing to do never loads it.

    return build_all(project.loaded, project.host, targets, ready, budget, meanwhile)


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    seconds[name] = time.monotonic() - start


def _lock_models(project: Project, lock: Lock, request: BuildRequest) -> Lock:
    """Return the lock with every model's modules. Only a built vLLM can say which they are."""
    from sparkwheels.workflows.models import lock_models  # It loads the reader of model recipes.

    def build_all_but_kernels() -> dict[str, Result]:
        components = lock_models.components_to_ask(project)
        return dict(_get_wheels(project, lock, replace(request, only=()), components).results)

    return lock_models.update(project, lock, build_all_but_kernels, locked=request.locked)


def _get_wheels(
    project: Project,
    lock: Lock,
    request: BuildRequest,
    components: Collection[str] = (),
    *,
    pin_base: bool = False,
) -> _WheelSet:
    """Find, fetch or build the requested wheels, of these components or else of all."""
    wheels = _find_wheels(project, lock, components)
    missing = _missing_targets(project, wheels, request.only)
    if not missing:
        return wheels
    with _snapshots(project):
        # Plan again, so that metadata, keys and wheels all come from the same copy of the source.
        if not request.locked:
            names = [target.component for target in missing]
            lock = reread_metadata(project, lock, names, save=not project.one_off)
        elif any(recipe.path for recipe in project.profile.components.values()):
            lock = current_lock(project, locked=True)
        needed = {need for target in missing for need in target.all_needs()}
        wheels = _find_wheels(project, lock, components, _verified(project, wheels, needed))
        missing = _missing_targets(project, wheels, request.only)
        if not missing:
            return wheels

        will_be_tested = len(wheels.results) + len(missing) == len(wheels.targets)
        dependencies = _runtime_dependencies(project, lock) if will_be_tested else []
        _check_the_cost(project, request, missing, dependencies)
        # Smoke needs these hours from now, when a network failure would cost more.
        project.vault.fetch_all(dependencies)
        _claim_names(project, wheels.targets)
        if pin_base and not project.one_off:
            _pin_base_in_use(project, lock)
        prepare_smoke = partial(_prepare_smoke, project, dependencies)
        builder = request.builder or partial(build_here, meanwhile=prepare_smoke)
        results = builder(project, missing, wheels.results, request.budget)
    return replace(wheels, results={n: results[n] for n in wheels.targets if n in results})


@contextmanager
def _snapshots(project: Project) -> Iterator[None]:
    """Read every `path` source from a copy, so that later edits cannot reach this build."""
    with ExitStack() as stack:
        for recipe in project.profile.components.values():
            if recipe.path:
                stack.enter_context(project.vault.local.snapshot(Path(recipe.path)))
        yield


def _find_wheels(
    project: Project, lock: Lock, components: Collection[str], known: Mapping[str, Result] = {}
) -> _WheelSet:
    """Plan the wheels, and find those that exist. `known` results serve if their keys still fit."""
    planned = plan(project.loaded, project.host, lock)
    targets = {name: planned[name] for name in components or planned}
    results = {name: found for name, found in known.items() if found.wheel.key == targets[name].key}
    unknown = [target for name, target in targets.items() if name not in results]
    results |= find_or_fetch(project.home, unknown, project.cpu)
    return _WheelSet(lock, targets, {name: results[name] for name in targets if name in results})


def _verified(project: Project, wheels: _WheelSet, names: Collection[str]) -> dict[str, Result]:
    """Return the results, less those among `names` whose stored file has lost its hash."""

    def is_intact(name: str) -> bool:
        if name not in names or wheels.results[name].action != "cached":
            return True
        return store.find(project.home, wheels.targets[name], verify=True) is not None

    with ThreadPoolExecutor() as pool:
        intact = dict(zip(wheels.results, pool.map(is_intact, wheels.results), strict=True))
    return {name: result for name, result in wheels.results.items() if intact[name]}


def _with_other_pythons(project: Project, wheels: _WheelSet, budget: Budget) -> _WheelSet:
    """Add, under their keys, the repacked release wheels that hosts with another Python need."""
    targets, results = dict(wheels.targets), dict(wheels.results)
    for target in plan_other_pythons(project.loaded, project.host, wheels.lock):
        try:
            found = find_or_fetch(project.home, [target], project.cpu)
            found = found or build_here(project, [target], {}, budget)
            targets[target.key], results[target.key] = target, found[target.component]
        except Unreachable as failure:
            console.warn(f"the release will not install on every Python: {failure.message}")
    return _WheelSet(wheels.lock, targets, results)


def _missing_targets(project: Project, wheels: _WheelSet, only: Collection[str]) -> list[Target]:
    wanted = {name for last in only or wheels.targets for name in project.profile.closure(last)}
    missing = wanted - wheels.results.keys()
    return [target for name, target in wheels.targets.items() if name in missing]


def _runtime_dependencies(project: Project, lock: Lock) -> list[PackageFile]:
    return environments.wheels_for(project.host, lock.runtime.packages)


def _check_the_cost(
    project: Project,
    request: BuildRequest,
    targets: Sequence[Target],
    dependencies: Sequence[PackageFile],
) -> None:
    from sparkwheels.builder.estimate import estimate
    from sparkwheels.workflows.building import preflight

    cost = estimate(project.loaded, project.host, targets, request.budget, dependencies)
    if not request.ignore_disk:
        preflight.require_disk(project.home, cost)
    if request.builder is None:
        preflight.announce(cost)


def _claim_names(project: Project, targets: Mapping[str, Target]) -> None:
    """Stop the index from sending installers upstream for the packages that are being built."""
    index.claim(project.home, project.name, [target.locked.name for target in targets.values()])


def _pin_base_in_use(project: Project, lock: Lock) -> None:
    """Add to a new lock the digest of the very image that this build runs on."""
    image = project.profile.base.image
    if project.engine.base != image or "@" in image:  # Pinned already, or not in use.
        return
    if pinned := base_image.pinned_reference(project.engine.name, project.cpu, image):
        bases = lock.base | {project.cpu: {image: pinned}}
        save_base(project, lock.model_copy(update={"base": bases}))


def _already_live(project: Project, wheels: _WheelSet) -> Release | None:
    live = index.promoted(project.home, project.name, project.cpu)
    if live and live.id == describe(project.loaded, project.host, wheels.lock, wheels.results).id:
        return live
    return None


def _is_intact_on_index(project: Project, release: Release) -> bool:
    damaged = index.damaged_files(project.home, release)
    if damaged:
        console.warn(f"missing or damaged on the index, and to be replaced: {', '.join(damaged)}")
    return not damaged


@contextmanager
def _connecting(project: Project) -> Iterator[Callable[[], index.Index]]:
    """Yield a function that waits for the index, so that a temporary one starts meanwhile."""
    connection = index.connect(project.home, project.vault.upstream)
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        yield pool.submit(stack.enter_context, connection).result


def _stage(
    project: Project, get_client: Callable[[], index.Index], wheels: _WheelSet
) -> tuple[Release, dict[str, Result]]:
    lock, targets, results = wheels.lock, wheels.targets, wheels.results
    return stage(project.loaded, project.host, lock, get_client, targets, results)


def _prepare_smoke(project: Project, dependencies: Sequence[PackageFile]) -> None:
    from sparkwheels.publish.smoke.install import install_dependencies

    if dependencies:
        install_dependencies(project.host, project.name, dependencies)


def _smoke(project: Project, client: index.Index, release: Release) -> None:
    from sparkwheels.publish.smoke.checks import Scope
    from sparkwheels.publish.smoke.run import in_builder

    in_builder(project.host, client, release, Scope())
