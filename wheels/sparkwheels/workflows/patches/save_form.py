"""Choose the file for an edited patch, so that profiles on other versions keep what they have."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from sparkwheels.lock.model import pins_source
from sparkwheels.patches.forms import PatchForms, release_of
from sparkwheels.sources.repositories import release_version
from sparkwheels.workflows.pins import move_pin
from sparkwheels.workflows.pins.siblings import siblings
from sparkwheels.workflows.project import Project


@dataclass(frozen=True)
class Destination:
    start: Version  # Of the form that the edit is saved as.
    copies: Mapping[Version, Path]  # Existing files to store as the forms that start there.
    also_used_by: list[str]  # The other profiles that get the edit.


def choose_destination(
    project: Project, patch: PatchForms, opened: Version, version: str | None
) -> Destination:
    """Place an edit that was made on `version` of the source, to the form that starts at `opened`.

    That form's range is split wherever a profile uses it on another version.
    """
    users = {
        name: used and release_of(used)
        for name, used in _versions_in_use(project, patch.name).items()
        if patch.start_for(used) == opened
    }
    # An edited form would hide the later shipped ones, unless the workspace has them too.
    own = project.workspace.writable_root() / "patches"
    copies = {
        start: file
        for start, file in patch.files.items()
        if start > opened and not file.is_relative_to(own)
    }
    start = opened
    if version:
        edited = release_of(version)
        if any(used and used < edited for used in users.values()):
            start = edited
        if later := [used for used in users.values() if used and used > edited]:
            copies[min(later)] = patch.files[opened]
        users = {name: used for name, used in users.items() if not used or used == edited}
    return Destination(start, copies, sorted(users.keys() - {project.name}))


def _versions_in_use(project: Project, patch: str) -> dict[str, str | None]:
    """Return the version of the patched source in each profile that lists this patch."""
    return {
        each.name: _version(each, component)
        for each in siblings(project)
        for component, recipe in each.profile.components.items()
        if patch in recipe.patches
    }


def _version(project: Project, component: str) -> str | None:
    """Return a component's version as far as its profile and lock tell, with no download."""
    recipe = project.profile.components[component]
    locked = project.stored_lock().components.get(component)
    if locked and not recipe.version and pins_source(locked, recipe):
        return locked.version
    return recipe.version or release_version(move_pin.position(recipe))
