"""Moving pins on request, along with those that must follow. Nothing is written until all fits."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from sparkwheels import console, requirements
from sparkwheels.errors import Failure
from sparkwheels.lock import demands, difference, file, move, refresh
from sparkwheels.lock.base import pin_base
from sparkwheels.lock.demands import Demand
from sparkwheels.lock.model import Lock
from sparkwheels.patches import Conflict, Fate, tracked
from sparkwheels.profile.edit import Edit
from sparkwheels.project import Project
from sparkwheels.recipes.wants import GitWant, PackageWant
from sparkwheels.sources.repositories import release_version


@dataclass(frozen=True)
class Update:
    changes: list[difference.Change]
    fates: dict[str, list[Fate]]
    notes: list[str]


def update(project: Project, component: str = "", to: str = "", *, save: bool = True) -> Update:
    """With no component, every pin moves as far as the profile lets it."""
    project.patches  # noqa: B018  A missing patch is told before anything is fetched.
    target = move.choose(project, component) if component or to else ""
    with project.home.exclusive(f"lock-{project.name}", f"locking {project.name}"):
        old = file.read_nearest(project.workspace, project.name)
        run = _Run(Edit.start(project), old, target)
        if to:
            if save:
                run.edit.require_own_file()
            run.edit = move.point(run.edit, target, to)
        lock = run.settle([target] if target else project.profile.components)
        project = run.edit.project
        lock = lock if target else pin_base(project, lock, move=True)
        fates = tracked.fates(project, lock)
        if any(fate.state == "conflicts" for found in fates.values() for fate in found):
            raise run.conflict(fates)
        if save:
            with run.edit.saving():
                file.write(project.workspace.lock_to_write(project.name), lock)
    return Update(difference.between(old, lock), fates, list(run.notes.values()))


class _Run:
    def __init__(self, edit: Edit, old: Lock, target: str) -> None:
        self.edit = edit
        self.old = old
        self.target = target
        self.followed: set[str] = set()
        self.notes: dict[str, str] = {}

    def settle(self, moving: Collection[str]) -> Lock:
        """Lock, move whatever no longer fits, and lock again. No component follows twice."""
        project, old, target = self.edit.project, self.old, self.target
        named_before = cache(lambda: demands.of_components(project, old.components))
        resolved_before = cache(lambda: demands.of_dependencies(project, old, target))
        lock = old
        while True:
            lock = self._lock_components(lock, moving)
            project, moving = self.edit.project, ()
            # These come first: with the old FlashInfer, the new vLLM may have no solution at all.
            if self._follow(lock, demands.of_components(project, lock.components), named_before):
                continue
            lock = refresh.refresh(project, lock, upgrade=not target)
            if lock.runtime == old.runtime:
                return lock
            resolved = demands.of_dependencies(project, lock, target)
            if not self._follow(lock, resolved, resolved_before):
                return lock

    def conflict(self, fates: Mapping[str, list[Fate]]) -> Conflict:
        lines = [str(fate) for found in fates.values() for fate in found]
        name, patch = next(
            (name, fate.patch)
            for name in fates
            for fate in fates[name]
            if fate.state == "conflicts"
        )
        recipe = self.edit.project.profile.components[name]
        to = recipe.ref if recipe.git else (recipe.sdist or recipe.wheel).partition("==")[2]
        words = f"patches.edit {patch} --profile {self.edit.project.name}" + f" --to {to}" * bool(
            to
        )
        return Conflict(
            "\n".join(["a patch conflicts with the new source, so nothing was changed", *lines]),
            f"Mend it with `sparkwheels {words}`, or take it out of the profile, and try again.",
        )

    def _lock_components(self, lock: Lock, moving: Collection[str]) -> Lock:
        project = self.edit.project
        try:
            components = refresh.lock_components(project, lock, moving, False)
        except Conflict:
            kept = {name: c for name, c in lock.components.items() if name not in moving}
            raise self.conflict(tracked.fates(project, Lock(components=kept))) from None
        return lock.model_copy(update={"components": components})

    def _follow(
        self, lock: Lock, asked: Mapping[str, Demand], before: Callable[[], Mapping[str, Demand]]
    ) -> bool:
        """Only a demand that this update brought moves anything: an older mismatch was chosen."""
        moved = False
        for name, demand in asked.items():
            have = lock.components[name].version
            if demand.versions.contains(have, prereleases=True):
                continue
            is_new = name not in before() or before()[name].versions != demand.versions
            free = is_new and name != self.target and name not in self.followed
            if version := free and self._release_for(name, demand):
                console.say(f"Moving {name} to {version}, for {demand.by}")
                self.edit = move.point(self.edit, name, version)
                self.followed.add(name)
                moved = True
            else:
                asks = f"{demand.by} asks for {demand.versions}"
                self.notes[name] = f"{name} stays at {have}, though {asks}"
        return moved

    def _release_for(self, name: str, demand: Demand) -> str | None:
        """None for a branch, a commit or a path: there is no telling what would take its place."""
        project = self.edit.project
        want = project.profile.components[name].want()
        offered: Collection[Version]
        if isinstance(want, PackageWant):
            offered = project.vault.versions(requirements.name_of(want.requirement))
        elif isinstance(want, GitWant) and release_version(want.ref):
            offered = project.vault.repositories.releases(project.vault.access.learn(want.url))
        else:
            return None
        if best := max(demand.versions.filter(offered), default=None):
            return str(best)
        raise Failure(
            f"{demand.by} asks for {name}{demand.versions}, and there is no such release",
            f"Give {name} another source, or name its version under [runtime] overrides.",
        )
