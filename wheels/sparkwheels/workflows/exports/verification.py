"""Choose a release in an export, and check everything in it that is not a wheel.

The signature says who wrote these files. It does not let them name a path on this machine.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from sparkindex import manifest, names
from sparkindex.errors import Refused
from sparkwheels import profile
from sparkwheels.core.platforms import PLATFORMS, PYTHONS, Cpu
from sparkwheels.core.release import Release
from sparkwheels.exports.catalog import MANIFEST, ExportedRelease, release_folder
from sparkwheels.exports.errors import Untrusted
from sparkwheels.exports.reader import Export
from sparkwheels.index.catalogue import as_release, match_release
from sparkwheels.lock.model import Lock
from sparkwheels.profile import Profile
from sparkwheels.profile.workspace import Workspace
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows.exports import definition, portable

TELL_PUBLISHER = "Nothing was changed here. Tell the publisher."


def read_release(
    export: Export, name: str, cpu: Cpu, wanted: str
) -> tuple[Release, ExportedRelease]:
    """Return the release whose id begins with `wanted`, or by default the promoted one."""
    release_id, exported = _choose(export, name, cpu, wanted.strip())
    path = f"{release_folder(name, release_id)}/{MANIFEST}"
    try:
        table = json.loads(export.read(path, exported.documents[MANIFEST]))
        manifest.validate(table, name)
    except (Refused, ValueError, KeyError) as error:
        raise Untrusted(f"{export.location}/{path} is refused: {error}", TELL_PUBLISHER) from None
    release = as_release(table)
    if (release.id, release.cpu) != (release_id, cpu):
        message = f"{export.location}/{path} describes release {release.id}, for {release.cpu}"
        raise Untrusted(message, TELL_PUBLISHER)
    for wheel in release.all_wheels:
        if export.large_file(wheel.filename).sha256 != wheel.sha256:
            message = f"{export.location} has two hashes for {wheel.filename}"
            raise Untrusted(message, TELL_PUBLISHER)
    return release, exported


def read_definition(
    export: Export, release: Release, exported: ExportedRelease
) -> definition.Definition:
    top, prefix = release_folder(release.profile, release.id), f"{exported.definition}/"
    pins = {f"pins/{release.profile}.toml", f"pins/{release.profile}.lock"}
    paths = [path.removeprefix(prefix) for path in exported.documents if path.startswith(prefix)]
    others = {path for path in paths if not path.startswith("patches/")}
    if others != pins:
        message = f"release {release.id} must come with {' and '.join(sorted(pins))}, and patches"
        raise Untrusted(message, TELL_PUBLISHER)
    return {
        path: export.read(f"{top}/{prefix}{path}", exported.documents[prefix + path])
        for path in paths
    }


def open_definition(
    export: Export, release: Release, root: Path
) -> tuple[Workspace, Profile, Lock]:
    """Parse the release's definition, which is laid out at `root`, and check it."""
    try:
        workspace, settings, lock = definition.read(root, export.home, release.profile)
    except BadInput as error:
        reason = error.message.replace(f"{root}/", "")
        raise Failure(f"{export.location}: {reason}", "Use the publisher's sparkwheels.") from None
    if fault := next(_faults(release, workspace, settings, lock), None):
        raise Untrusted(f"release {release.id} of {export.location} has {fault}", TELL_PUBLISHER)
    return workspace, settings, lock


def _choose(export: Export, name: str, cpu: Cpu, wanted: str) -> tuple[str, ExportedRelease]:
    profiles = export.catalog.profiles
    if name not in profiles:
        hint = f"Add --profile {' or '.join(profiles)}." if profiles else "It is still empty."
        raise BadInput(f"{export.location} has no profile {name!r}", hint)
    releases = profiles[name].releases
    if wanted:
        matches = [match_release(wanted, releases, f"profile {name} of {export.location}")]
    else:
        matches = [promotion.release for promotion in profiles[name].promoted().values()]
    by_cpu = {releases[each].cpu: each for each in matches if each in releases}
    if cpu not in by_cpu:
        subject = f"release {matches[0]}" if wanted else name
        platforms = " or ".join(PLATFORMS[other] for other in by_cpu)
        raise BadInput(
            f"{export.location} has {subject} for {' and '.join(by_cpu)}, and not for {cpu}",
            f"Pull it on such a machine, or add --platform {platforms}.",
        )
    return by_cpu[cpu], releases[by_cpu[cpu]]


def _faults(release: Release, workspace: Workspace, settings: Profile, lock: Lock) -> Iterator[str]:
    """Yield whatever could lead outside the home, or belongs to another profile."""
    for setting in portable.local_references(settings, lock, workspace.writable_root()):
        yield f"a local path as {setting}"
    if settings.upstream_index or len(profile.lineage(workspace, release.profile)) > 1:
        yield "a profile that extends another, or names a package index"
    if release.python not in PYTHONS or release.arch != tuple(map(str, settings.arch)):
        yield "an unknown Python, or another GPU than its profile's"
    for wheel in release.all_wheels:
        recipe = settings.components.get(wheel.component)
        if not recipe or recipe.recipe != wheel.recipe or not re.fullmatch("[0-9a-f]+", wheel.key):
            yield f"a wheel that its profile does not make, {wheel.filename}"
    for name, locked in lock.components.items():
        try:
            names.project_name(locked.name)
            Version(locked.version)
        except (Refused, ValueError):
            yield f"no valid name and version for {name!r} in its lock"
