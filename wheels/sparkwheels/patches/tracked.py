"""A profile's patches against its sources. None of this needs a lock that is up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sparkwheels.errors import BadInput, Failure, raise_all
from sparkwheels.lock import components
from sparkwheels.lock.model import Lock, source_of
from sparkwheels.lock.resolve import SPARK
from sparkwheels.patches.series import Fate, check
from sparkwheels.pins import Source
from sparkwheels.project import Project
from sparkwheels.sources.faults import about


def source(project: Project, name: str, lock: Lock) -> Source:
    """The locked source if the profile still asks for it, else what a new lock would take."""
    recipe = project.profile.components[name]
    pinned = lock.components[name].source if name in lock.components else None
    want = recipe.want()
    with about(name):
        if not (pinned and pinned.asked == str(want)):
            pinned = components.pin_want(project, want) if want else None
        if found := source_of(recipe, pinned, project.cpu, SPARK[1]):
            return found
        raise BadInput("it has no source to patch", "Patch the component that it needs.")


def fates(project: Project, lock: Lock, only: str = "") -> dict[str, list[Fate]]:
    """By component, for those that have patches."""
    found: dict[str, list[Fate]] = {}
    faults: list[Failure] = []
    for name, series in project.patches.items():
        if not series or only not in ("", name):
            continue
        recipe = project.profile.components[name]
        touched = {path for patch in series for path in patch.paths}
        try:
            with scratch(project) as tree:
                recipe.lay_out(project.vault, source(project, name, lock), tree, touched)
                found[name] = check(series, tree, recipe.includes)
        except Failure as fault:
            faults.append(fault)
    raise_all(faults)
    return found


@contextmanager
def scratch(project: Project) -> Iterator[Path]:
    """An unused name for a tree, which is deleted afterwards."""
    project.home.work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=project.home.work, prefix="patches-") as folder:
        yield Path(folder, "src")
