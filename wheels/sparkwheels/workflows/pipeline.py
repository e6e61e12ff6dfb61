"""The whole flow, from a profile to a promoted release. `run` lists its steps in order."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sparkwheels import index
from sparkwheels.builder import store
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.fetch import fetch_parts, find_or_fetch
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
from sparkwheels.util.parallel import in_parallel
from sparkwheels.util.timing import Stopwatch
from sparkwheels.workflows.building.alternatives import naming_alternatives
from sparkwheels.workflows.building.promotion import Promoter
from sparkwheels.workflows.pins.locking import current_lock, reread_metadata, save_changes
from sparkwheels.workflows.project import Project

# Modules that only a build needs are imported where they are used, so that a run with nothing to
# do stays quick.
if TYPE_CHECKING:
    from sparkwheels.workflows.models.lock_models import UnlockedModels

Builder = Callable[[Project, Sequence[Target], Mapping[str, Result], Budget], dict[str, Result]]


@dataclass(frozen=True)
class BuildRequest:
    budget: Budget
    only: Collection[str] = ()  # Build just these components, and what they need.
    locked: bool = False
    promote: bool = True
    builder: Builder | None = None  # In place of building on this host.
    ignore_disk: bool = False  # Build even if the disk looks too small.
    gpu: bool = True  # Whether smoke uses the GPU, if that has room.
    smoke_seconds: int = 0  # Overrides each check's own time-out.


@dataclass(frozen=True)
class BuildOutcome:
    results: Mapping[str, Result]
    release: Release | None = None  # None while some component has no wheel.
    promoted: bool = False
    seconds: Mapping[str, float] = field(default_factory=dict)  # By stage.
    lock: Lock | None = None  # What the release was built from.


def run(project: Project, request: BuildRequest) -> BuildOutcome:
    """Take a profile from its lock to a promoted release, doing only what is not done yet."""
    steps = (
        _resolve_lock,
        _find_wheels,
        _stop_if_nothing_to_do,
        _discard_damaged_wheels,
        _freeze_sources,
        _fetch_kept_parts,
        _check_cost,
        _download,
        _claim_names,
        _pin_base_image,
        _repack_for_other_pythons,
        _ask_models,  # The first step that may compile. Nothing is downloaded after a compile.
        _compile,
        _audit_and_stage,
        _keep_definition,
        _prove,
        _promote,
    )
    promoter = Promoter(project.home, wanted=request.promote and not project.one_off)
    with project.home.in_use(), ExitStack() as cleanup, naming_alternatives(project):
        saved = project.stored_lock()
        has_lock_file = bool(project.workspace.lock_to_read(project.name))
        build = _Build(project, request, promoter, cleanup, saved, has_lock_file)
        for step in steps:
            step(build)
            if build.lock is not saved and not request.locked:
                save_changes(project, saved, build.lock)  # No step writes the lock itself.
                saved = build.lock
            if build.is_finished:
                break
    in_order = project.profile.in_order()  # This leaves out the wheels for other Pythons.
    results = {name: build.results[name] for name in in_order if name in build.results}
    seconds = dict(build.stopwatch.seconds)
    return BuildOutcome(results, build.release, build.promoted, seconds, build.lock)


@dataclass
class _Build:
    """What the steps of one run have found and made so far."""

    project: Project
    request: BuildRequest
    promoter: Promoter
    cleanup: ExitStack  # Closed when the run ends.
    lock: Lock
    had_lock_file: bool
    models: "UnlockedModels | None" = None  # Those whose kernels the lock does not list yet.
    targets: dict[str, Target] = field(default_factory=dict)  # By name, like `results`.
    results: dict[str, Result] = field(default_factory=dict)
    client: index.Index | None = None
    release: Release | None = None
    promoted: bool = False
    is_finished: bool = False
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def missing(self) -> list[Target]:
        """Return the targets that this run has yet to build, for the builder's own Python."""
        profile, for_models = self.project.profile, self.models.needs if self.models else ()
        asked = [*(self.request.only or profile.components), *for_models]
        wanted = {name for last in asked for name in profile.closure(last)}
        return [t for name, t in self.targets.items() if name in wanted - self.results.keys()]

    def missing_for_other_pythons(self) -> list[Target]:
        return [t for t in self.targets.values() if t.other_python and t.name not in self.results]

    def makes_a_release(self) -> bool:
        by_the_end = {*self.results, *(target.name for target in self.missing())}
        return by_the_end.issuperset(self.project.profile.components)

    def smoke_dependencies(self) -> list[PackageFile]:
        pins = self.lock.runtime.packages if self.models or self.makes_a_release() else ()
        return environments.wheels_for(self.project.host, pins)


def _resolve_lock(build: _Build) -> None:
    project, locked = build.project, build.request.locked
    with build.stopwatch.timing("lock"):
        build.lock = current_lock(project, locked=locked, save=False)
    console.say(f"Engine: {project.engine.name} ({project.engine.toolchain.system})")
    if project.profile.models:
        from sparkwheels.workflows.models import lock_models

        with build.stopwatch.timing("models"):
            build.models = lock_models.find_unlocked(project, build.lock, locked=locked)


def _find_wheels(build: _Build) -> None:
    """Compute every wheel's key, and look for the wheel on this host, the index and the caches."""
    project, lock = build.project, build.lock
    with build.stopwatch.timing("build"):
        others = plan_other_pythons(project.loaded, project.host, lock)
        build.targets = plan(project.loaded, project.host, lock) | others
        keys = {name: target.key for name, target in build.targets.items()}
        found = {name: r for name, r in build.results.items() if r.wheel.key == keys.get(name)}
        # A jit-cache's key is not final until the lock lists every model's kernels.
        settled = [*build.models.needs, *others] if build.models else build.targets
        unknown = [build.targets[name] for name in settled if name not in found]
        build.results = found | find_or_fetch(project.home, unknown, project.cpu, project.caches)


def _stop_if_nothing_to_do(build: _Build) -> None:
    """End the run if the wheels that were found are the live release, intact on the index."""
    project = build.project
    if build.models or build.missing():
        return
    if not build.makes_a_release():
        build.is_finished = True
        return
    if build.missing_for_other_pythons() and not project.offline:
        return
    live = index.promoted(project.home, project.name, project.cpu)
    found = describe(project.loaded, project.host, build.lock, build.results)
    if not live or live.id != found.id:
        return
    if damaged := index.damaged_files(project.home, live):
        console.warn(f"missing or damaged on the index, and to be replaced: {', '.join(damaged)}")
        return
    build.promoter.confirm(live)
    build.release, build.promoted = live, True
    build.stopwatch.seconds.clear()
    build.is_finished = True


def _discard_damaged_wheels(build: _Build) -> None:
    """Hash the stored wheels before using them. `_find_wheels` trusts their sizes and times."""
    targets, results = build.targets, build.results

    def is_intact(name: str) -> bool:
        is_new = results[name].action != "cached"
        return is_new or bool(store.find(build.project.home, targets[name], verify=True))

    intact = dict(zip(results, in_parallel(is_intact, results), strict=True))
    if not all(intact.values()):
        build.results = {name: result for name, result in build.results.items() if intact[name]}
        _find_wheels(build)  # The index may have a good copy.


def _freeze_sources(build: _Build) -> None:
    """Copy each local source, so that its metadata, key and wheel come from one version of it."""
    project, missing = build.project, [target.component for target in build.missing()]
    if not missing:
        return
    paths = [Path(recipe.path) for recipe in project.profile.components.values() if recipe.path]
    for path in paths:
        build.cleanup.enter_context(project.vault.local.snapshot(path))
    if not build.request.locked:
        build.lock = reread_metadata(project, build.lock, missing)
    elif paths:
        build.lock = current_lock(project, locked=True)
    _find_wheels(build)


def _fetch_kept_parts(build: _Build) -> None:
    with build.stopwatch.timing("build"):
        fetch_parts(build.project.home, build.project.caches, build.missing())


def _check_cost(build: _Build) -> None:
    project, request, missing = build.project, build.request, build.missing()
    if not missing:
        return
    from sparkwheels.builder.estimate import estimate
    from sparkwheels.workflows.building import preflight

    dependencies = build.smoke_dependencies()
    cost = estimate(project.loaded, project.host, missing, request.budget, dependencies)
    if not request.ignore_disk:
        preflight.require_disk(project.home, cost)
    if request.builder is None:
        preflight.announce(cost)


def _download(build: _Build) -> None:
    """Fetch now what is needed after a compile, when a network failure would cost hours."""
    project = build.project
    if not build.missing():
        return
    with build.stopwatch.timing("build"):
        project.vault.fetch_all(build.smoke_dependencies())
        if build.models:  # A builder fetches only the sources of what it is about to compile.
            owners = {s: target.component for target in build.missing() for s in target.sources()}
            project.vault.fetch_all(owners, owners)


def _claim_names(build: _Build) -> None:
    """Stop the index from sending installers upstream for the packages that are being built."""
    if build.missing():
        names = [t.locked.name for t in build.targets.values() if not t.other_python]
        index.claim(build.project.home, build.project.name, names)


def _pin_base_image(build: _Build) -> None:
    """Record in a new lock the digest of the very image that this build runs on."""
    project, image = build.project, build.project.profile.base.image
    is_unpinned = project.engine.base == image and "@" not in image
    if is_unpinned and build.missing() and not build.had_lock_file:
        pinned = base_image.pinned_reference(project.engine.name, project.cpu, image)
        bases = build.lock.base | ({project.cpu: {image: pinned}} if pinned else {})
        build.lock = build.lock.model_copy(update={"base": bases})


def _repack_for_other_pythons(build: _Build) -> None:
    """Repack those of upstream's wheels that hosts with another Python need. None is essential."""
    project, others = build.project, build.missing_for_other_pythons()
    if not (others and build.makes_a_release()):
        return
    try:
        project.vault.fetch_all(source for target in others for source in target.sources())
    except Unreachable as failure:
        console.warn(f"the release will not install on every Python: {failure.message}")
    at_hand = [target for target in others if all(map(project.vault.has, target.sources()))]
    build.results |= build_here(project, at_hand, {}, build.request.budget)


def _ask_models(build: _Build) -> None:
    """Build vLLM ahead of the jit-cache, and ask it which kernels the new models load."""
    if not (models := build.models):
        return
    with build.stopwatch.timing("models"):
        _build_wheels(build, [t for t in build.missing() if t.component in models.needs])
        wheels = [build.results[name].path for name in models.needs]
        build.lock, build.models = models.add_to(build.project, build.lock, wheels), None
    _find_wheels(build)


def _compile(build: _Build) -> None:
    with build.stopwatch.timing("build"):
        _build_wheels(build, build.missing())
    build.is_finished = not build.makes_a_release()


def _audit_and_stage(build: _Build) -> None:
    project = build.project
    # Connect in the background, so that a temporary index starts during the audit.
    connection = index.connect(project.home, project.vault.upstream)
    pool = build.cleanup.enter_context(ThreadPoolExecutor(1))
    get_client = pool.submit(build.cleanup.enter_context, connection).result
    with build.stopwatch.timing("audit and stage"):
        build.release, build.results = stage(
            project.loaded, project.host, build.lock, get_client, build.targets, build.results
        )
    build.client = get_client()


def _keep_definition(build: _Build) -> None:
    """Keep the release's profile, lock and patches, to export it even after they change."""
    from sparkwheels.workflows.exports import definition

    assert build.release
    project = build.project
    definition.keep(project.home, build.release, definition.definition_of(project, build.lock))


def _prove(build: _Build) -> None:
    from sparkwheels.workflows.releases.proving import prove

    assert build.client and build.release
    gpu, seconds = build.request.gpu, build.request.smoke_seconds
    with build.stopwatch.timing("smoke"):
        prove(build.project, build.client, build.release, gpu=gpu, seconds=seconds)


def _promote(build: _Build) -> None:
    project, release = build.project, build.release
    assert release
    live = index.promoted(project.home, project.name, project.cpu)
    build.promoted = build.promoter.promote(release) or bool(live and live.id == release.id)


def _build_wheels(build: _Build, targets: Sequence[Target]) -> None:
    if not targets:
        return
    from sparkwheels.publish.smoke.install import install_dependencies

    project, dependencies = build.project, build.smoke_dependencies()
    prepare_smoke = partial(install_dependencies, project.host, project.name, dependencies)
    builder = build.request.builder or partial(build_here, meanwhile=prepare_smoke)
    build.results |= builder(project, targets, build.results, build.request.budget)


def build_here(
    project: Project,
    targets: Sequence[Target],
    ready: Mapping[str, Result],
    budget: Budget,
    meanwhile: Callable[[], None] = lambda: None,
) -> dict[str, Result]:
    from sparkwheels.builder.run import build_all

    return build_all(project.loaded, project.host, targets, ready, budget, meanwhile)
