"""A release's definition: the profile, lock and patches that it was built from.

A definition is laid out as a workspace. Its profile is one file that extends nothing, and it names
nothing on the machine that built it. A home keeps one for each release that it builds or pulls.
"""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sparkwheels import index, profile
from sparkwheels.builder.plan import plan
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.lock import file as lock_file
from sparkwheels.lock.model import Lock
from sparkwheels.profile import Profile
from sparkwheels.profile.workspace import Workspace
from sparkwheels.util import console, files
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.exports.portable import portable_model, portable_table
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project

Definition = Mapping[str, bytes]
"""Each file's content, by its path in a workspace."""

PULLED_MARK = "pulled-from"
PULLED_PREFIX = "pulled-"


def definition_of(project: Project, lock: Lock) -> Definition:
    import tomlkit

    models = {portable_model(entry): model for entry, model in lock.models.items()}
    lock = lock.model_copy(update={"models": models})
    return {
        f"pins/{project.name}.toml": tomlkit.dumps(portable_table(project.profile)).encode(),
        f"pins/{project.name}.lock": lock_file.dumps(lock).encode(),
        **project.patch_files(),
    }


def write(definition: Definition, root: Path) -> None:
    for name, content in definition.items():
        files.save(root / name, content)


def read(root: Path, home: Home, name: str) -> tuple[Workspace, Profile, Lock]:
    """Parse the definition of profile `name` that is laid out at `root`."""
    workspace = Workspace(root, home)
    return workspace, profile.load(workspace, name), lock_file.read(root / f"pins/{name}.lock")


def keep(home: Home, release: Release, definition: Definition, source: str = "") -> None:
    """Keep a release's definition, in place of any other. Give `source` if it was pulled."""
    folder = index.definition_folder(home, release)
    marks = {PULLED_MARK: source.encode()} if source else {}
    with home.exclusive(release.id, f"staging {release.id}"), files.atomic(folder) as partial:
        write({**definition, **marks}, partial)
        files.remove(folder)


def kept(home: Home, release: Release) -> Definition | None:
    folder = index.definition_folder(home, release)
    found = (path for path in sorted(folder.glob("*/**/*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found} or None


def pulled_from(home: Home, release: Release) -> str | None:
    mark = index.definition_folder(home, release) / PULLED_MARK
    return files.read_text(mark) if mark.exists() else None


def lock_if_described(project: Project, release: Release) -> Lock | None:
    """Return the project's lock, if its profile as it is today gives this very release."""
    with suppress(Failure):  # The lock is stale, or a patch is gone.
        lock = current_lock(project, locked=True)
        if lock.runtime.packages == release.dependencies:
            keys = {target.key for target in plan(project.loaded, project.host, lock).values()}
            return lock if keys == {wheel.key for wheel in release.wheels} else None
    return None


def project_and_lock(project: Project, release: Release) -> tuple[Project, Lock]:
    """Return the user's profile and lock, or the publisher's if only those give this release."""
    if not pulled_from(project.home, release):
        return project, current_lock(project)
    if lock := lock_if_described(project, release):
        return project, lock
    console.say(f"Release {release.id} was pulled, so its publisher's profile is used.")
    return kept_project(project, release)


def kept_project(project: Project, release: Release) -> tuple[Project, Lock]:
    """Return the project with the profile, lock and patches that were kept with the release."""
    folder = index.definition_folder(project.home, release)
    workspace, settings, lock = read(folder, project.home, project.name)
    # A definition names no package index, and this machine may reach only its own.
    settings = settings.model_copy(update={"upstream_index": project.profile.upstream_index})
    return replace(project, workspace=workspace, profile=settings, unsaved_lock=lock), lock


def offer(home: Home, name: str, definition: Definition) -> None:
    """Make a pulled profile available as `pulled-NAME`, and as NAME unless that name is taken.

    Both lie in the home, which is searched after the workspace and the shipped profiles.
    """
    import tomlkit

    workspace = Workspace(None, home)
    root, alias = workspace.pulled, f"{PULLED_PREFIX}{name}"
    table = tomllib.loads(files.decode(definition[f"pins/{name}.toml"]))
    for component in table["components"].values():
        if "patches" in component:  # The user may have other patches of the same names.
            component["patches"] = [f"{alias}/{patch}" for patch in component["patches"]]
    offered = {
        **{
            path.replace("patches/", f"patches/{alias}/", 1): content
            for path, content in definition.items()
            if path.startswith("patches/")
        },
        f"pins/{alias}.lock": definition[f"pins/{name}.lock"],
        f"pins/{alias}.toml": f"# As last pulled.\n{tomlkit.dumps(table)}".encode(),
        f"pins/{name}.toml": f'# The same as {alias}.\nextends = "{alias}"\n'.encode(),
    }
    with home.exclusive("pulled-profiles", "pulling a profile"):
        if all(_has_content(root / path, content) for path, content in offered.items()):
            return
        files.remove(root / "patches" / alias)
        write(offered, root)
        for each in (name, alias):  # Delete any lock that a build wrote for the earlier pull.
            if workspace.profile_path(each).is_relative_to(root):
                workspace.lock_to_write(each).unlink(missing_ok=True)


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
