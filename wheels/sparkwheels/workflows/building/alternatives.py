"""When a download is out of reach, name the profiles that could be built without it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sparkwheels.core.pins import PackagePin, WheelsPin
from sparkwheels.engines import base_image
from sparkwheels.util.errors import Failure, Unreachable
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project


@contextmanager
def naming_alternatives(project: Project) -> Iterator[None]:
    """Extend an `Unreachable` failure: is the base out of reach too, and which profiles work?"""
    try:
        yield
    except Unreachable as failure:
        if not base_image.is_plain(project.profile.base.image):
            try:
                project.engine.search_path()  # Pulls the base.
            except Failure as also:
                failure.message = "\n".join(dict.fromkeys([failure.message, also.message]))
        if others := _within_reach(project):
            advice = f"These profiles need only a package index: {', '.join(others)}."
            failure.hint = "\n".join(filter(None, [failure.hint, advice]))
        raise


def _within_reach(project: Project) -> list[str]:
    names = []
    for name in sorted(project.workspace.profiles().keys() - {project.name}):
        with suppress(Failure):
            other = Project.open(name, platform=project.cpu, offline=True)
            pins = (pinned.pin for _, pinned in current_lock(other, locked=True).pins())
            elsewhere = [pin for pin in pins if not isinstance(pin, PackagePin)]
            lacking = [p for p in elsewhere if isinstance(p, WheelsPin) or not other.vault.has(p)]
            if base_image.is_plain(other.profile.base.image) and not lacking:
                names.append(name)
    return names
