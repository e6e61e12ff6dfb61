"""Keep the profiles that extend an updated one consistent.

A profile that inherits every moved source moves too. One that names its own source for any of
them would get only half of the move, such as the new FlashInfer beside its old vLLM. It is held
where it was instead, by writing the old sources into its file.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sparkwheels import profile
from sparkwheels.lock import demands, refresh
from sparkwheels.lock.model import Lock
from sparkwheels.patches.series import conflicting
from sparkwheels.profile import Profile
from sparkwheels.profile.inherit import SOURCE_SETTINGS
from sparkwheels.recipes.base import Recipe
from sparkwheels.util.errors import Failure, Unreachable
from sparkwheels.workflows.patches import check_patches
from sparkwheels.workflows.pins.edit_profile import ProfileEdit, own_file
from sparkwheels.workflows.pins.locking import lock_context
from sparkwheels.workflows.pins.siblings import siblings
from sparkwheels.workflows.project import Project


@dataclass(frozen=True)
class DescendantUpdate:
    """What an update does to one profile that extends the updated one. Nothing is saved yet."""

    edit: ProfileEdit
    note: str
    lock: Lock | None = None  # The lock to write for it, if any.


def update_descendants(
    before: Project, after: ProfileEdit, old: Lock, new: Lock
) -> list[DescendantUpdate]:
    """Return what must change in the profiles that extend this one, parents first."""
    if after.text == after.original:
        return []
    updated = after.project.profile
    moved = [name for name in updated.components if _differs(name, before.profile, updated)]
    moved += [
        name
        for name, locked in new.components.items()
        if name not in moved and locked.source != old.components.get(name, locked).source
    ]
    texts = {before.file: after.text}
    updates = []
    for child in _descendants(before):
        edit = ProfileEdit.start(child).with_ancestors(texts)
        settings = edit.project.profile
        shared = [name for name in moved if name in settings.components]
        inherited = [name for name in shared if _differs(name, child.profile, settings)]
        if not inherited:
            continue
        if own := [name for name in shared if _differs(name, updated, settings)]:
            update = _hold(edit, child.profile, inherited, f"it names its own {own[0]}")
        else:
            try:
                update = _follow(edit, shared, new)
            except Unreachable:
                raise
            except Failure as failure:
                update = _hold(edit, child.profile, inherited, failure.message)
        texts[child.file] = update.edit.text
        updates.append(update)
    return updates


def _descendants(project: Project) -> list[Project]:
    """Return the profiles that extend this one, each after its parent."""

    def ancestors(each: Project) -> list[Path]:
        return profile.lineage(each.workspace, each.name)[1:]

    found = [each for each in siblings(project) if project.file in ancestors(each)]
    return sorted(found, key=lambda each: len(ancestors(each)))


def _differs(component: str, one: Profile, other: Profile) -> bool:
    return one.components[component].source_spec() != other.components[component].source_spec()


def _follow(edit: ProfileEdit, moved: Collection[str], parent: Lock) -> DescendantUpdate:
    """Move the profile along, and lock it again if it has a lock of its own."""
    project = edit.project
    note = f"{project.name} extends this profile, and moves with it"
    if not project.workspace.lock_to_read(project.name):
        return DescendantUpdate(edit, note)
    stored = project.stored_lock()
    components = stored.components | {name: parent.components[name] for name in moved}
    context = lock_context(project)
    lock = refresh.refresh(context, stored.model_copy(update={"components": components}))
    demands.require_agreement(context, lock)
    if conflicts := conflicting(check_patches.statuses(project, lock)):
        raise Failure(f"its patch {conflicts[0].patch} would conflict")
    return DescendantUpdate(edit, note, lock)


def _hold(edit: ProfileEdit, was: Profile, names: Collection[str], why: str) -> DescendantUpdate:
    """Write into the profile the sources that it has inherited until now."""
    project = edit.project
    # A shipped profile is held by a copy in the workspace, which needs a copy of its lock too.
    copies_lock = project.file != own_file(project) and project.workspace.lock_to_read(project.name)
    edit = replace(edit, may_copy=True)
    for name in names:
        edit = edit.set(name, _source_settings(was.components[name]))
    return DescendantUpdate(
        edit,
        f"{project.name} stays as it was, because {why}. The update writes the earlier "
        f"{', '.join(names)} into pins/{project.file.name}. Move it with pins.update "
        f"--profile {project.name}.",
        project.stored_lock() if copies_lock else None,
    )


def _source_settings(recipe: Recipe) -> Mapping[str, str]:
    given = {key: getattr(recipe, key) for key in SOURCE_SETTINGS if key in recipe.model_fields_set}
    if recipe.git:  # Naming the repository again would drop the inherited `submodules`.
        return {"ref": recipe.ref} | ({"version": recipe.version} if recipe.version else {})
    return {key: value for key, value in given.items() if value}
