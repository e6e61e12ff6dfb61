"""Check a profile's patches against its sources. This works with a stale lock too."""

from sparkwheels.core.pins import Source
from sparkwheels.lock import components
from sparkwheels.lock.model import Lock, source_of
from sparkwheels.lock.resolve import SPARK
from sparkwheels.patches.series import PatchStatus, check
from sparkwheels.util.errors import BadInput, Failure, about, raise_all
from sparkwheels.workflows.project import Project


def source(project: Project, name: str, lock: Lock) -> Source:
    """Return the locked source if the profile still asks for it, else a freshly pinned one."""
    recipe = project.profile.components[name]
    pinned = lock.components[name].source if name in lock.components else None
    spec = recipe.source_spec()
    with about(name):
        if not (pinned and pinned.asked == str(spec)):
            pinned = components.pin_spec(project.vault, spec) if spec else None
        if found := source_of(recipe, pinned, project.cpu, SPARK[1]):
            return found
        raise BadInput("it has no source to patch", "Patch the component that it needs.")


def statuses(project: Project, lock: Lock, only: str = "") -> dict[str, list[PatchStatus]]:
    """Return the patches' statuses, for each component that has patches."""
    found: dict[str, list[PatchStatus]] = {}
    faults: list[Failure] = []
    for name, series in project.patches.items():
        if not series or only not in ("", name):
            continue
        recipe = project.profile.components[name]
        touched = {path for patch in series for path in patch.paths}
        try:
            with project.home.scratch("patches") as folder:
                tree = folder / "src"
                recipe.lay_out(project.vault, source(project, name, lock), tree, touched)
                found[name] = check(series, tree, recipe.includes)
        except Failure as fault:
            faults.append(fault)
    raise_all(faults)
    return found
