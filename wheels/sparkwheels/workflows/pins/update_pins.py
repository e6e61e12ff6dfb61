"""Move pins, and those that must follow them. Nothing is written unless all of it succeeds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache

from packaging.version import Version

from sparkwheels.core import requirements
from sparkwheels.lock import demands, difference, refresh
from sparkwheels.lock import file as lock_file
from sparkwheels.lock.context import LockContext
from sparkwheels.lock.demands import Demand
from sparkwheels.lock.model import Lock
from sparkwheels.patches import Conflict, PatchStatus
from sparkwheels.patches.series import conflicting
from sparkwheels.profile.user_files import rewriting
from sparkwheels.recipes.specs import GitSpec, PackageSpec
from sparkwheels.recipes.upstreams import SERVER_PACKAGE
from sparkwheels.serving.check.versions import untested_note
from sparkwheels.sources.repositories import release_version
from sparkwheels.util import console
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.patches import check_patches
from sparkwheels.workflows.pins import move_pin
from sparkwheels.workflows.pins.descendants import DescendantUpdate, update_descendants
from sparkwheels.workflows.pins.edit_profile import ProfileEdit, require_own_file
from sparkwheels.workflows.pins.locking import exclusive_locking, lock_context, pin_base
from sparkwheels.workflows.project import Project


@dataclass(frozen=True)
class Update:
    """Moved pins, and all that has to be written for them."""

    edit: ProfileEdit
    old: Lock
    lock: Lock
    statuses: list[PatchStatus]
    descendants: Sequence[DescendantUpdate]
    conflict: Conflict | None = None  # Only in a preview, which cannot be saved.

    @property
    def changes(self) -> list[difference.LockChange]:
        return difference.between(self.old, self.lock)

    @property
    def notes(self) -> list[str]:
        notes = [child.note for child in self.descendants]
        for name, locked in self.lock.components.items():
            before = self.old.components.get(name)
            if locked.name == SERVER_PACKAGE and (not before or before.version != locked.version):
                notes.append(untested_note(locked.version))
        return list(filter(None, notes))

    @property
    def project(self) -> Project:
        """The project as it will be once this is saved. Building it writes no lock."""
        return replace(self.edit.project, unsaved_lock=self.lock, one_off=True)

    def save(self, together_with: Callable[[], None] = lambda: None) -> None:
        """Write every profile and lock, or none if `together_with` fails.

        Call this under `exclusive_locking`.
        """
        if self.conflict:
            raise self.conflict
        own = self.edit.project
        if own.stored_lock() != self.old:
            message = f"the lock of {own.name} was written while this ran, so nothing was changed"
            raise Failure(message, "Run this again: what was downloaded or built is kept.")
        changes = [(self.edit, self.lock), *((each.edit, each.lock) for each in self.descendants)]
        with ExitStack() as stack:
            for edit, lock in changes:
                stack.enter_context(edit.saving())
                if lock:
                    stack.enter_context(rewriting(edit.lock_file, lock_file.dumps(lock)))
            together_with()


def update(project: Project, component: str = "", to: str = "", *, save: bool = True) -> Update:
    """Move one component's pin, or with none named, every pin as far as the profile lets it."""
    if to and save:
        require_own_file(project)
    with exclusive_locking(project):
        done = _work_out(project, component, to, despite_conflicts=False)
        if done.conflict:
            raise done.conflict
        if save:
            done.save()
    return done


def preview(project: Project, component: str = "", to: str = "") -> Update:
    """Work out an update and save nothing. If a patch conflicts, still find the new versions."""
    with exclusive_locking(project):
        return _work_out(project, component, to, despite_conflicts=True)


def _work_out(project: Project, component: str, to: str, *, despite_conflicts: bool) -> Update:
    target = move_pin.choose(project, component) if component or to else ""
    old = project.stored_lock()
    edit = ProfileEdit.start(project)
    edit = move_pin.point(edit, target, to) if to else edit
    updater = _Updater(edit, old, target, despite_conflicts)
    lock = updater.settle([target] if target else project.profile.components)
    updated = updater.edit.project
    lock = lock if target else pin_base(updated, lock, move=True)
    statuses = check_patches.statuses(updated, lock)
    if conflicting(statuses):
        return Update(updater.edit, old, lock, statuses, (), _conflict(updated, statuses))
    children = update_descendants(project, updater.edit, old, lock)
    return Update(updater.edit, old, lock, statuses, children)


def with_followers(project: Project, component: str) -> Project:
    """Return a locked, one-off project whose other components have moved to fit this one."""
    updater = _Updater(ProfileEdit.start(project), project.stored_lock(), component)
    lock = updater.settle(())
    return replace(updater.edit.project, unsaved_lock=lock)


@dataclass
class _Updater:
    """Edits a profile in memory until its components' versions agree."""

    edit: ProfileEdit
    old: Lock
    target: str  # The component that the user moves, or "" for all. It never follows another.
    despite_conflicts: bool = False
    followed: set[str] = field(default_factory=set)
    skipped_patches: set[str] = field(default_factory=set)

    def settle(self, moving: Collection[str]) -> Lock:
        """Lock, move whatever no longer fits, and lock again. No component follows twice."""
        project, old, target = self.edit.project, self.old, self.target
        # What was demanded before this update, worked out only if a demand is not met.
        named_before = cache(lambda: demands.of_components(project.profile, old.components))
        resolved_before = cache(lambda: demands.of_dependencies(project.vault, old, target))
        lock = old
        while True:
            lock = self._lock_components(lock, moving)
            project, moving = self.edit.project, ()
            # Follow these before resolving: the new vLLM may not resolve with the old FlashInfer.
            named = demands.of_components(project.profile, lock.components)
            if self._follow(lock, named, named_before):
                continue
            lock = refresh.refresh(self._context(), lock, upgrade=not target)
            if lock.runtime != old.runtime:
                resolved = demands.of_dependencies(project.vault, lock, target)
                if self._follow(lock, resolved, resolved_before):
                    continue
            demands.require_agreement(self._context(), lock)
            return lock

    def _context(self) -> LockContext:
        context = lock_context(self.edit.project)
        patches = {
            name: tuple(patch for patch in series if patch.name not in self.skipped_patches)
            for name, series in context.profile.patches.items()
        }
        return replace(context, profile=replace(context.profile, patches=patches))

    def _lock_components(self, lock: Lock, moving: Collection[str]) -> Lock:
        try:
            components = refresh.lock_components(self._context(), lock, moving)
        except Conflict:
            kept = {name: c for name, c in lock.components.items() if name not in moving}
            statuses = check_patches.statuses(self.edit.project, Lock(components=kept))
            names = {status.patch for status in conflicting(statuses)}
            if names <= self.skipped_patches:
                raise
            if not self.despite_conflicts:
                raise _conflict(self.edit.project, statuses) from None
            self.skipped_patches |= names
            return self._lock_components(lock, moving)
        return lock.model_copy(update={"components": components})

    def _follow(
        self, lock: Lock, asked: Mapping[str, Demand], before: Callable[[], Mapping[str, Demand]]
    ) -> bool:
        """Move components to meet this update's new requirements. Say whether any moved."""
        moved = False
        for name, demand in asked.items():
            have = lock.components[name].version
            if demand.versions.contains(have, prereleases=True):
                continue
            is_new = name not in before() or before()[name].versions != demand.versions
            if not is_new or name == self.target or name in self.followed:
                continue
            if version := self._release_for(name, demand):
                console.say(f"Moving {name} to {version}, for {demand.by}")
                self.edit = move_pin.point(self.edit, name, version)
                self.followed.add(name)
                moved = True
        return moved

    def _release_for(self, name: str, demand: Demand) -> str | None:
        """Return the newest release that meets the demand, or None for a branch, commit or path."""
        project = self.edit.project
        spec = project.profile.components[name].source_spec()
        offered: Collection[Version]
        if isinstance(spec, PackageSpec):
            offered = project.vault.versions(requirements.name_of(spec.requirement))
        elif isinstance(spec, GitSpec) and release_version(spec.ref):
            offered = project.vault.repositories.releases(project.vault.access.learn(spec.url))
        else:
            return None
        if best := max(demand.versions.filter(offered), default=None):
            return str(best)
        raise Failure(
            f"{demand.by} asks for {name}{demand.versions}, and there is no such release",
            f"Give {name} another source, or name its version under [runtime] overrides.",
        )


def _conflict(project: Project, statuses: Sequence[PatchStatus]) -> Conflict:
    patch = conflicting(statuses)[0].patch
    recipe = next(each for each in project.profile.components.values() if patch in each.patches)
    words = f"patches.edit {patch} --profile {project.name}"
    if to := move_pin.position(recipe):
        words += f" --to {to}"
    heading = "a patch conflicts with the new source, so nothing was changed"
    return Conflict(
        "\n".join([heading, *map(str, statuses)]),
        f"Mend it with `sparkwheels {words}`, or take it out of the profile, and try again.",
    )
