"""Build a release's wheels again from their sources, and compare the bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sparkwheels.builder.budget import Budget
from sparkwheels.builder.fetch import find_or_fetch
from sparkwheels.builder.finalize import read_record
from sparkwheels.builder.plan import Target, plan
from sparkwheels.builder.run import build_all
from sparkwheels.core import wheelfile
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release, Wheel
from sparkwheels.profile.workspace import Workspace
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows.exports.definition import kept_project, pulled_from
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project
from sparkwheels.workflows.releases.published_wheels import wheel_files

# The only folders that a rebuild shares with the home. None of them holds a build's output.
SHARED = ("vault", "run", "logs", "cache/environments", "cache/toolchains", "cache/tools")


@dataclass(frozen=True)
class Rebuild:
    wheel: Wheel  # The release's.
    sha256: str  # Of the rebuilt one.
    different_files: Sequence[str]
    rebuilt: Path | None  # It is kept only if it differs.


def reproduce(project: Project, release: Release, component: str, budget: Budget) -> list[Rebuild]:
    """Rebuild one component, or else all, with no stored wheel, kept part or ccache."""
    home = project.home
    if pulled_from(home, release):
        project, lock = kept_project(project, release)
    else:
        lock = current_lock(project, locked=True)
    chosen = [project.component(component)] if component else project.profile.in_order()
    for name, recipe in project.profile.components.items():
        if recipe.path and not Path(recipe.path).exists():
            message = f"{name} was built from a local directory, which exports do not hold"
            raise BadInput(message, "Ask the publisher to build it from a URL.")
    published = {wheel.component: wheel for wheel in release.wheels}
    with home.in_use(), wheel_files(home, release.wheels) as found:
        paths = dict(zip(published, found, strict=True))
        targets = plan(project.loaded, project.host, lock)
        for name in chosen:
            _require_same_inputs(targets[name], paths.get(name))
        needs = {need for name in chosen for need in targets[name].all_needs()} - set(chosen)
        ready = find_or_fetch(home, [targets[need] for need in needs], project.cpu)

        clean = _clean_home(home, release)
        host = replace(project, workspace=Workspace(project.workspace.root, clean)).host
        built = build_all(project.loaded, host, [targets[name] for name in chosen], ready, budget)
        results = [_compare(published[name], paths[name], built[name].path) for name in chosen]
    if not any(result.rebuilt for result in results):
        files.discard(clean.root)  # Not `remove`: another thread is deleting parts of it.
    return results


def _require_same_inputs(target: Target, published: Path | None) -> None:
    theirs, ours = read_record(published).inputs if published else {}, target.identity
    lines = [
        f"  {label}: {theirs.get(label)!s:.24} there, {ours.get(label)!s:.24} here"
        for label in sorted({label for label, _ in theirs.items() ^ ours.items()})
    ]
    if lines:
        raise Failure(
            "\n".join([f"{target.component} would be built from other inputs here:", *lines]),
            "Use the publisher's version of sparkwheels, and the same --engine.",
        )


def _clean_home(home: Home, release: Release) -> Home:
    """Return a home that has the sources and nothing built. A stopped rebuild resumes in it."""
    root = home.work / f"reproduce-{release.id}"
    for name in SHARED:
        (home.root / name).mkdir(parents=True, exist_ok=True)
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if not (root / name).is_symlink():
            (root / name).symlink_to(home.root / name)
    return Home(root)


def _compare(wheel: Wheel, published: Path, rebuilt: Path) -> Rebuild:
    sha256 = files.sha256(rebuilt)
    if sha256 == wheel.sha256:
        return Rebuild(wheel, sha256, (), None)
    theirs, ours = wheelfile.members(published), wheelfile.members(rebuilt)

    def differs(name: str) -> bool:
        if name not in theirs or name not in ours:
            return True
        return wheelfile.read(theirs[name]) != wheelfile.read(ours[name])

    names = [name for name in sorted({*theirs, *ours}) if not name.endswith(".dist-info/RECORD")]
    return Rebuild(wheel, sha256, list(filter(differs, names)), rebuilt)
