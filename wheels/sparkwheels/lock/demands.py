"""Find which versions of each component the rest of a profile requires."""

from collections.abc import Mapping
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from sparkwheels.core import requirements
from sparkwheels.core.pins import LockedComponent, PackagePin
from sparkwheels.lock.context import LockContext
from sparkwheels.lock.model import Lock
from sparkwheels.lock.resolve import SPARK, ResolveRequest, conflict_with, resolve
from sparkwheels.profile import Profile
from sparkwheels.sources import Vault
from sparkwheels.sources.tags import holds
from sparkwheels.util import console
from sparkwheels.util.errors import Failure, Unreachable


class Demand(NamedTuple):
    """The versions of a component that another package, `by`, accepts."""

    versions: SpecifierSet
    by: str


def require_agreement(context: LockContext, lock: Lock) -> None:
    """Refuse a lock whose packages could not be installed together, before anything is compiled."""
    profile = context.profile
    for name, demand in of_components(profile.settings, lock.components).items():
        locked = lock.components[name]
        if not demand.versions.contains(locked.version, prereleases=True):
            raise Failure(
                f"{profile.file}: {demand.by} needs {locked.name}{demand.versions}, "
                f"and {name} is {locked.version}",
                f"Move it with `pins.update --profile {profile.name} --component {name} --to "
                f'VERSION`. To insist, add "{locked.name}=={locked.version}" to [runtime] '
                "overrides.",
            )
    ours, pins = _versions(lock), _runtime_on_spark(lock)
    # A new component alone changes nothing: had a dependency required it, `runtime` would differ.
    same_versions = _versions(context.stored).items() <= ours.items()
    unchanged = same_versions and lock.runtime.packages == context.stored.runtime.packages
    if unchanged or not pins or context.vault.access.offline:
        return
    request = ResolveRequest([f"{pin.name}=={pin.version}" for pin in pins], lock.provided)
    with console.progress("Checking that the dependencies accept our versions"):
        reason = conflict_with(context.vault, request, ours)
    if reason:
        raise Failure(
            f"{profile.file}: a dependency does not accept one of the components: {reason}",
            "Give that component a source of an accepted version. If you know that this source "
            "works, set its `version` to an accepted one.",
        )


def _versions(lock: Lock) -> dict[str, str]:
    return {component.name: component.version for component in lock.components.values()}


def _runtime_on_spark(lock: Lock) -> list[PackagePin]:
    return [pin for pin in lock.runtime.packages if holds(pin.marker, *SPARK)]


def of_components(profile: Profile, components: Mapping[str, LockedComponent]) -> dict[str, Demand]:
    """Return what components require of each other, such as vLLM of FlashInfer."""
    makers = {component.name: name for name, component in components.items()}
    found: dict[str, Demand] = {}
    for component in components.values():
        for line in requirements.override(component.requires, profile.overrides()):
            wanted, name = Requirement(line), makers.get(requirements.name_of(line))
            # A plugin's requirement must not move the component that it is built against.
            recipe = profile.components.get(makers[component.name])
            if not name or not recipe or name in recipe.needs:
                continue
            if wanted.specifier and holds(str(wanted.marker or ""), *SPARK):
                so_far = found[name].versions if name in found else SpecifierSet()
                by = f"{component.name} {component.version}"
                found[name] = Demand(so_far & wanted.specifier, by)
    return found


def of_dependencies(vault: Vault, lock: Lock, fixed: str) -> dict[str, Demand]:
    """Return what dependencies require of each component but `fixed`, such as torch of Triton.

    Locks leave our own packages out of the resolution, so this resolves again with them in it.
    """
    free = {c.name: name for name, c in lock.components.items() if c.source and name != fixed}
    pins = _runtime_on_spark(lock)
    if not free or not pins:
        return {}
    excluded = [c.name for c in lock.components.values() if c.name not in free]
    request = ResolveRequest(
        [f"{pin.name}=={pin.version}" for pin in pins], [*excluded, *lock.provided]
    )
    ours = [PackagePin(name=c.name, version=c.version, files={}) for c in lock.components.values()]
    try:
        chosen = resolve(vault, request, [*ours, *pins], [SPARK])
    except Unreachable:
        raise
    except Failure:
        console.warn(f"the index cannot tell what the dependencies ask of {', '.join(free)}")
        return {}
    return {
        free[pin.name]: Demand(SpecifierSet(f"=={pin.version}"), "a dependency")
        for pin in chosen
        if pin.name in free
    }
