"""List the differences between two locks."""

from collections.abc import Mapping

from sparkwheels.core.pins import GitPin, PackagePin, Pin, WheelsPin
from sparkwheels.lock.model import Environment, Lock
from sparkwheels.sources.repositories import abbreviates
from sparkwheels.util.frozen import Frozen


class LockChange(Frozen):
    name: str
    old: str | None
    new: str | None


def between(old: Lock, new: Lock) -> list[LockChange]:
    """Return the pins that differ. A change in a build's packages is listed only once."""
    changes = _compare(_shared_pins(old), _shared_pins(new))
    in_builds = [
        LockChange(name=f"{name}'s build: {change.name}", old=change.old, new=change.new)
        for name in new.builds | old.builds
        for change in _compare(_versions(old.builds.get(name)), _versions(new.builds.get(name)))
        if change not in changes
    ]
    return changes + in_builds


def describe(pin: Pin) -> str:
    """Return a pin's short form, for tables and messages."""
    if isinstance(pin, GitPin):
        short = pin.commit[:12]
        return short if abbreviates(pin.ref, pin.commit) else f"{pin.ref} ({short})"
    if isinstance(pin, PackagePin | WheelsPin):
        return pin.version
    return f"{pin.url.rpartition('/')[2]} ({pin.sha256[:12]})"


def _compare(before: Mapping[str, str], after: Mapping[str, str]) -> list[LockChange]:
    return [
        LockChange(name=name, old=before.get(name), new=after.get(name))
        for name in {**after, **before}
        if before.get(name) != after.get(name)
    ]


def _shared_pins(lock: Lock) -> dict[str, str]:
    """Describe everything in the lock but the build environments, by name."""
    pins = {}
    for name, pinned in lock.pins():
        pins[name] = describe(pinned.pin)
        for submodule in pinned.pin.submodules if isinstance(pinned.pin, GitPin) else ():
            pins[f"{name}'s {submodule.path}"] = submodule.commit[:12]
    pins |= {name: c.version for name, c in lock.components.items() if not c.source}
    for images in lock.base.values():
        pins |= {image: pinned.rpartition(":")[2][:12] for image, pinned in images.items()}
    pins |= _versions(lock.runtime)
    return pins | {f"image: {name}": version for name, version in _versions(lock.image).items()}


def _versions(environment: Environment | None) -> dict[str, str]:
    """Return each package's versions. It has several where the CPUs or Pythons differ."""
    versions: dict[str, list[str]] = {}
    for pin in environment.packages if environment else ():
        versions.setdefault(pin.name, []).append(pin.version)
    return {name: ", ".join(found) for name, found in versions.items()}
