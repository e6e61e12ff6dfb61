"""Estimate a build's time, memory and disk before it starts, from costs that were measured."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sparkwheels.builder import store, usage
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.job import Job
from sparkwheels.builder.plan import Target
from sparkwheels.core.home import Home
from sparkwheels.core.pins import PackageFile
from sparkwheels.engines import Engine, emulation
from sparkwheels.lock.environments import BuildHost
from sparkwheels.profile.loaded import LoadedProfile
from sparkwheels.recipes.workload import Compiles, Workload
from sparkwheels.scripts.compiler_launcher import DEFAULT_MEMORY

# The mean size of a dependency in the vault and unpacked, together, over those of vLLM 0.35.0.
PURE_WHEEL_BYTES = 2_400_000
BINARY_WHEEL_BYTES = 160_000_000
SMOKE_SECONDS_PER_DEPENDENCY = 0.3  # A first audit and smoke test of the same stack take a minute.
CROSS_COMPILE_SLOWDOWN = 1.15  # Native compilers in an emulated builder.
# After a change to only these inputs, nearly all that was compiled before is used again.
SMALL_CHANGES = ("patches", "overrides", "needs ")

WorkKind = Literal["repack", "package", "compile", "unknown"]


@dataclass(frozen=True)
class WheelEstimate:
    """`package` builds a wheel from source with no compiler. `unknown` may or may not use one."""

    kind: WorkKind
    compiles: Compiles
    seconds: float
    disk: int


@dataclass(frozen=True)
class Estimate:
    """What a build will cost at most. ccache and kept parts can only make it cheaper."""

    wheels: Mapping[str, WheelEstimate]
    compiles: Compiles
    seconds: float  # Wall time within the budget, without downloads.
    memory: int
    disk: int  # Under SPARKWHEELS_HOME, with the dependencies that are still to be downloaded.
    resumes: bool = False  # Whether it leaves out what an unfinished run has compiled.


def estimate(
    profile: LoadedProfile,
    host: BuildHost,
    targets: Sequence[Target],
    budget: Budget,
    dependencies: Collection[PackageFile] = (),
    *,
    count_parts: bool = False,
) -> Estimate:
    """Estimate the build of `targets`. `dependencies` are other wheels that the run installs.

    Nothing is downloaded. With `count_parts`, recipes list their parts where the sources are at
    hand, which takes some seconds and tells exactly which are kept already.
    """
    wheels = {}
    packaging = Compiles()  # Packaging takes a core too, so count it like a compile.
    resumes = False
    for target in targets:
        finished = _finished_compiles(host.home, target)
        resumes = resumes or bool(finished.files)
        work = _workload(profile, host, target, budget, count_parts or bool(finished.files))
        if work.compiles:
            work = replace(work, compiles=_less(work.compiles, finished))
        work = _on_engine(work, host.engine)
        packaging += Compiles(1, work.seconds)
        compiles = (work.compiles or Compiles()) + work.in_parts
        seconds = work.seconds + _wall_seconds(compiles, budget)
        wheels[target.component] = WheelEstimate(_kind(work), compiles, seconds, work.disk)
    compiles = sum((wheel.compiles for wheel in wheels.values()), Compiles())
    # Components are built side by side, and share the cores.
    together = _wall_seconds(compiles + packaging, budget)
    seconds = max([together, *(wheel.seconds for wheel in wheels.values())])
    python_slowdown = emulation.SLOWDOWN if host.engine.is_emulated else 1
    seconds += SMOKE_SECONDS_PER_DEPENDENCY * len(dependencies) * python_slowdown
    memory = min(compiles.memory * min(budget.jobs, compiles.files), budget.memory)
    needed = {*dependencies, *(wheel for target in targets for wheel in target.environment)}
    downloads = sum(
        PURE_WHEEL_BYTES if wheel.filename.endswith("-any.whl") else BINARY_WHEEL_BYTES
        for wheel in needed
        if not host.vault.has(wheel)
    )
    disk = downloads + sum(wheel.disk for wheel in wheels.values())
    return Estimate(wheels, compiles, seconds, max(memory, compiles.memory), disk, resumes)


def _finished_compiles(home: Home, target: Target) -> Compiles:
    """Return the object files that an unfinished run has left in ccache, at their full cost."""
    unfinished = usage.Usage.read(home.work / target.key)
    usage.save_costs(home, unfinished)  # That run may have been killed before saving them.
    known = usage.known_costs(home)
    seconds = {
        done.file: known.get(done.file, (0, done.seconds))[1]  # That run may have hit ccache.
        for done in unfinished.compiles
        if done.file.endswith(".o") and not done.killed
    }
    return Compiles(len(seconds), sum(seconds.values()))


def _on_engine(work: Workload, engine: Engine) -> Workload:
    """Add the cost of emulation. Repacking happens outside the container, and so has none."""
    if not engine.is_emulated:
        return work
    factor = CROSS_COMPILE_SLOWDOWN if engine.has_native_tools else emulation.SLOWDOWN
    return replace(
        work,
        compiles=work.compiles and _slower(work.compiles, factor),
        in_parts=_slower(work.in_parts, factor),
        seconds=work.seconds * (1 if work.repacks else emulation.SLOWDOWN),
    )


def _less(compiles: Compiles, finished: Compiles) -> Compiles:
    files, seconds = compiles.files - finished.files, compiles.cpu_seconds - finished.cpu_seconds
    return replace(compiles, files=max(files, 0), cpu_seconds=max(seconds, 0))


def _slower(compiles: Compiles, factor: float) -> Compiles:
    return replace(compiles, cpu_seconds=compiles.cpu_seconds * factor)


def _wall_seconds(compiles: Compiles, budget: Budget) -> float:
    at_once = min(budget.jobs, budget.memory // DEFAULT_MEMORY, compiles.files)
    return compiles.cpu_seconds / max(at_once, 1)


def _kind(work: Workload) -> WorkKind:
    if work.compiles is None:
        return "unknown"
    if work.compiles.files or work.in_parts.files:
        return "compile"
    return "repack" if work.repacks else "package"


def _workload(
    profile: LoadedProfile, host: BuildHost, target: Target, budget: Budget, count_parts: bool
) -> Workload:
    if not count_parts and _was_built_alike(host, target):
        return Workload(compiles=None)
    recipe = target.recipe
    with host.home.scratch("estimate") as root:
        job = Job(profile, host, target, budget, root)
        if recipe.compiles and target.source and host.vault.has(target.source):
            job.lay_out_source()
        work = recipe.workload(job)
        if not (count_parts and work.in_parts.files and all(map(host.vault.has, target.sources()))):
            return work
        needed = {name: store.find(host.home, need) for name, need in target.needs.items()}
        if not all(needed.values()):
            return work
        job.needed = {name: built.path for name, built in needed.items() if built}
        missing = [part for part in recipe.parts(job) if not part.kept.exists()]
        return replace(work, in_parts=Compiles.of(cost for part in missing for cost in part.costs))


def _was_built_alike(host: BuildHost, target: Target) -> bool:
    def essentials(identity: Mapping[str, str]) -> dict[str, str]:
        return {k: value for k, value in identity.items() if not k.startswith(SMALL_CHANGES)}

    earlier = (entry.record.inputs for entry in store.entries(host.home))
    return essentials(target.identity) in map(essentials, earlier)
