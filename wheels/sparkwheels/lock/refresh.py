"""Bring a lock up to date with its profile, moving no pin that was not asked to move."""

from collections.abc import Collection, Iterable

from sparkwheels import console, requirements
from sparkwheels.errors import BadInput, Failure, raise_all
from sparkwheels.lock import file
from sparkwheels.lock.components import is_current, lock_component
from sparkwheels.lock.model import Component, Environment, Lock
from sparkwheels.lock.resolve import Request, resolve
from sparkwheels.pins import PackagePin
from sparkwheels.project import Project
from sparkwheels.recipes.base import SHARED_ABI
from sparkwheels.sources.faults import about


class Stale(Exception):
    """Raised in place of the first piece of work, when none is allowed."""


def current(project: Project, *, locked: bool = False, save: bool = True) -> Lock:
    """The profile's lock, made or mended if need be. With `locked`, that need is an error."""
    project.patches  # noqa: B018  A missing patch is told before anything is fetched.
    old = file.read_nearest(project.workspace, project.name)
    has_own = project.workspace.lock_to_read(project.name) is not None
    path = project.workspace.lock_to_write(project.name)
    try:
        lock = refresh(project, old, frozen=True)
    except Stale as stale:
        if locked:
            message = f"{path} does not lock {stale} as {project.file} asks"
            raise Failure(message, f"Run pins.lock --profile {project.name}.") from None
        with project.home.exclusive(f"lock-{project.name}", f"locking {project.name}"):
            lock = refresh(project, file.read_nearest(project.workspace, project.name))
    if save and not (locked or project.one_off) and (lock != old or not has_own):
        file.write(path, lock)
        console.say(f"Wrote {path}")
    return lock


def refresh(
    project: Project,
    old: Lock,
    *,
    move: Collection[str] = (),
    upgrade: bool = False,
    frozen: bool = False,
) -> Lock:
    """`move` names components to pin afresh. `upgrade` takes the newest dependencies too."""
    profile = project.profile
    components = lock_components(project, old, move, frozen)
    overrides = overrides_of(project)
    ours = {c.name: requirements.override(c.requires, overrides) for c in components.values()}
    excluded = [*ours, *profile.base.provides]
    known = [] if upgrade else [pin for env in old.environments() for pin in env.packages]

    def environment(
        label: str, before: Environment | None, request: Request, first: Iterable[PackagePin] = ()
    ) -> Environment:
        if not request.requirements:
            return Environment()
        if before and before.spec == request.spec and not upgrade:
            return before
        if frozen:
            raise Stale(label)
        own = before.packages if before and not upgrade else ()
        with about(label), console.progress(f"Resolving {label}"):
            pins = resolve(project.vault, request, [*own, *first, *known])
        return Environment(spec=request.spec, packages=pins)

    def wanted(lines: Iterable[str]) -> list[str]:
        flat = requirements.flatten(lines, ours)
        return [line for line in flat if requirements.name_of(line) not in excluded]

    request = Request(wanted([*ours, *profile.runtime.packages]), excluded, overrides)
    runtime = environment("the runtime dependencies", old.runtime, request)
    shared = [
        f"{pin.name}=={pin.version} ; {pin.marker}".removesuffix(" ; ")
        for pin in runtime.packages
        if pin.name in SHARED_ABI
    ]
    builds = {}
    for name, component in components.items():
        recipe = profile.components[name]
        own = requirements.override(component.build_requires, overrides)
        lines = wanted([*own, *recipe.build_requires, *(components[n].name for n in recipe.needs)])
        if lines:
            label = f"{name}'s build dependencies"
            request = Request(lines, excluded, shared)
            builds[name] = environment(label, old.builds.get(name), request, runtime.packages)
    return Lock(
        base={cpu: names for cpu, names in old.base.items() if profile.base.image in names},
        provided=profile.base.provides,
        components=components,
        runtime=runtime,
        image=_replacements(project, old.image, frozen),
        builds=builds,
    )


def overrides_of(project: Project) -> list[str]:
    """What the base provides is taken at whatever version it has."""
    return [*project.profile.runtime.overrides, *project.profile.base.provides]


def lock_components(
    project: Project, old: Lock, move: Collection[str], frozen: bool
) -> dict[str, Component]:
    locked: dict[str, Component] = {}
    faults: list[Failure] = []
    for name in project.profile.in_order():
        needs = project.profile.components[name].needs
        if not all(need in locked for need in needs):
            continue  # The fault of what it needs is listed already.
        needed = {need: locked[need] for need in needs}
        before = old.components.get(name)
        try:
            if before and name not in move and is_current(project, name, before, needed):
                locked[name] = before
            elif frozen:
                raise Stale(f"component {name}")
            else:
                console.say(f"Locking {name}")
                locked[name] = lock_component(project, name, before, needed, move=name in move)
        except Failure as fault:
            if not fault.message.startswith(f"{name}'s "):
                fault.message = f"{project.file}: {name}: {fault.message}"
            faults.append(fault)
    raise_all(faults)
    owners: dict[str, str] = {}
    for name, component in locked.items():
        if (other := owners.setdefault(component.name, name)) != name:
            message = f"{project.file}: components {other} and {name} both make {component.name}"
            raise BadInput(message, "Drop one of them.")
    return locked


def _replacements(project: Project, old: Environment, frozen: bool) -> Environment:
    request = Request(project.profile.image.replace)
    if not request.requirements:
        return Environment()
    if old.spec == request.spec:
        return old
    if frozen:
        raise Stale("the image's replacements")
    last = {requirements.name_of(line): line for line in request.requirements}
    return Environment(
        spec=request.spec, packages=tuple(map(project.vault.pin_package, last.values()))
    )
