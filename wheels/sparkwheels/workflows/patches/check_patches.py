"""Check a profile's patches against its sources. This works with a stale lock too."""

from sparkwheels.core.pins import Source
from sparkwheels.lock import components, versions
from sparkwheels.lock.model import Lock, pins_source, source_of
from sparkwheels.lock.resolve import SPARK_PYTHON
from sparkwheels.patches.series import PatchStatus, check
from sparkwheels.util.errors import BadInput, Failure, about, raise_all
from sparkwheels.workflows.pins import move_pin
from sparkwheels.workflows.pins.edit_profile import ProfileEdit
from sparkwheels.workflows.project import Project


def moved_to(project: Project, component: str, to: str) -> tuple[Project, Lock]:
    """Return the project and lock to take sources from, given the value of --to."""
    if not to:
        return project, project.stored_lock()
    # With an empty lock, the ref is looked up afresh.
    return move_pin.point(ProfileEdit.start(project), component, to).project, Lock()


def source(project: Project, name: str, lock: Lock) -> tuple[Source, str | None]:
    """Return a component's source, and its version if that is known.

    It is the locked source if the profile still asks for that, and else a freshly pinned one.
    """
    recipe, locked = project.profile.components[name], lock.components.get(name)
    with about(name):
        if locked and pins_source(locked, recipe):
            pinned = locked.source
        else:
            spec = recipe.source_spec()
            pinned = components.pin_spec(project.vault, spec) if spec else None
        if not (found := source_of(recipe, pinned, project.cpu, SPARK_PYTHON)):
            raise BadInput("it has no source to patch", "Patch the component that it needs.")
        if locked and locked.source == pinned and not (recipe.version or recipe.version_from_tags):
            return found, locked.version  # The project stated it, and builds go by it.
        return found, versions.known_version(project.vault, recipe, pinned, locked)


def statuses(project: Project, lock: Lock, only: str = "") -> list[PatchStatus]:
    """Return the status of each patch, of every component or of `only` that one."""
    found: list[PatchStatus] = []
    faults: list[Failure] = []
    for name, recipe in project.profile.components.items():
        if not recipe.patches or only not in ("", name):
            continue
        try:
            with project.home.scratch("patches") as folder:
                tree = folder / "src"
                pinned, version = source(project, name, lock)
                series = project.loaded.unpack(project.vault, name, pinned, version, tree)
                found += check(series, tree, recipe.includes)
        except Failure as fault:
            faults.append(fault)
    raise_all(faults)
    return found
