"""Bring a lock up to date with its profile, moving no pin that was not asked to move."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from sparkwheels.core import requirements
from sparkwheels.core.pins import LockedComponent, PackagePin
from sparkwheels.lock.components import is_current, lock_component
from sparkwheels.lock.context import LockContext
from sparkwheels.lock.model import Environment, Lock
from sparkwheels.lock.resolve import ResolveRequest, resolve
from sparkwheels.recipes.base import SHARED_ABI
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Failure, about, raise_all


class Stale(Exception):
    """The lock needs work, and the caller asked for it to stay frozen."""


def refresh(
    context: LockContext, old: Lock, *, upgrade: bool = False, frozen: bool = False
) -> Lock:
    """Return the lock that the profile asks for, keeping as much of `old` as still fits.

    `upgrade` takes the newest dependencies. `frozen` raises Stale in place of doing any work.
    """
    profile = context.profile.settings
    components = lock_components(context, old, frozen=frozen)
    overrides = profile.overrides()
    ours = {c.name: requirements.override(c.requires, overrides) for c in components.values()}
    excluded = [*ours, *profile.base.provides]
    known = [] if upgrade else [pin for env in old.environments() for pin in env.packages]

    def environment(
        label: str,
        before: Environment | None,
        request: ResolveRequest,
        first: Iterable[PackagePin] = (),
    ) -> Environment:
        if not request.requirements:
            return Environment()
        before = None if upgrade else before
        if before and before.spec == request.spec:
            return before
        if frozen:
            raise Stale(label)
        if before and _only_excludes_more(request, before, old):
            return before.model_copy(update={"spec": request.spec})
        own = before.packages if before else ()
        with about(label), console.progress(f"Resolving {label}"):
            pins = resolve(context.vault, request, [*own, *first, *known])
        return Environment(spec=request.spec, packages=pins)

    def wanted(lines: Iterable[str]) -> list[str]:
        flat = requirements.flatten(lines, ours)
        return [line for line in flat if requirements.name_of(line) not in excluded]

    request = ResolveRequest(wanted([*ours, *profile.runtime.packages]), excluded, overrides)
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
        needs = [] if component.builds_alone else [components[n].name for n in recipe.needs]
        lines = wanted([*own, *recipe.build_requires, *needs])
        if lines:
            label = f"{name}'s build dependencies"
            request = ResolveRequest(lines, excluded, shared)
            builds[name] = environment(label, old.builds.get(name), request, runtime.packages)
    return Lock(
        base={cpu: names for cpu, names in old.base.items() if profile.base.image in names},
        provided=profile.base.provides,
        components=components,
        runtime=runtime,
        image=_replacements(context, old.image, frozen),
        builds=builds,
        models={name: old.models[name] for name in profile.models if name in old.models},
    )


def _only_excludes_more(request: ResolveRequest, before: Environment, old: Lock) -> bool:
    """Say whether the only change is a new component that this environment does not use."""
    excluded_before = [*(component.name for component in old.components.values()), *old.provided]
    return (
        replace(request, excluded=excluded_before).spec == before.spec
        and set(excluded_before) <= set(request.excluded)
        and not any(pin.name in request.excluded for pin in before.packages)
    )


def lock_components(
    context: LockContext, old: Lock, move: Collection[str] = (), frozen: bool = False
) -> dict[str, LockedComponent]:
    """Lock each component that is stale or named in `move`, and report all failures at once."""
    locked: dict[str, LockedComponent] = {}
    faults: list[Failure] = []
    for name in context.profile.settings.in_order():
        needs = context.profile.settings.components[name].needs
        if not all(need in locked for need in needs):
            continue  # A component that it needs has failed, and is reported.
        needed = {need: locked[need] for need in needs}
        before = old.components.get(name)
        try:
            if before and name not in move and is_current(context, name, before, needed):
                locked[name] = before
            elif frozen:
                raise Stale(f"component {name}")
            else:
                console.say(f"Locking {name}")
                locked[name] = lock_component(context, name, before, needed, move=name in move)
        except Failure as fault:
            fault.message = f"{context.profile.file}: {name}: {fault.message}"
            faults.append(fault)
    raise_all(faults)
    owners: dict[str, str] = {}
    for name, component in locked.items():
        if (other := owners.setdefault(component.name, name)) != name:
            clash = f"components {other} and {name} both make {component.name}"
            raise BadInput(f"{context.profile.file}: {clash}", "Drop one of them.")
    return locked


def _replacements(context: LockContext, old: Environment, frozen: bool) -> Environment:
    """Pin the packages that the image installs in place of the release's."""
    request = ResolveRequest(context.profile.settings.image.replace)
    if not request.requirements:
        return Environment()
    if old.spec == request.spec:
        return old
    if frozen:
        raise Stale("the image's replacements")
    last = {requirements.name_of(line): line for line in request.requirements}
    return Environment(
        spec=request.spec, packages=tuple(map(context.vault.pin_package, last.values()))
    )
