"""A patch's forms: one file for each range of the source's versions.

`NAME.patch` is the first form. `NAME@0.36.0.patch` takes over at version 0.36.0, and holds until
the next form starts. The ranges therefore never overlap and leave no gap.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from packaging.version import Version

from sparkwheels.patches.patch import Patch, load

FIRST = Version("0")


@dataclass(frozen=True)
class PatchForms:
    """Every form of one patch that a profile lists."""

    name: str
    forms: Mapping[Version, Patch]  # By the version at which each starts.
    files: Mapping[Version, Path]

    def start_for(self, version: str | None) -> Version:
        """Return where this version's form starts. An unknown version gets the last form."""
        if not version:
            return max(self.forms)
        begun = [start for start in self.forms if start <= release_of(version)]
        return max(begun, default=min(self.forms))

    def for_version(self, version: str | None) -> Patch:
        return self.forms[self.start_for(version)]

    def files_by_name(self) -> dict[str, Path]:
        """Return each form's file, by its name under patches/."""
        return {form_name(self.name, start): path for start, path in self.files.items()}


def release_of(version: str) -> Version:
    """Return the release that a version leads to, so that 0.36.0rc1 gets the form of 0.36.0."""
    return Version(Version(version).base_version)


def form_name(name: str, start: Version) -> str:
    """Return the file name, under patches/, of the form that starts at this version."""
    path = PurePosixPath(name)
    return name if start == FIRST else str(path.with_stem(f"{path.stem}@{start}"))


def read_forms(name: str, own_folder: Path, shipped_folder: Path) -> PatchForms:
    """Read a patch from the workspace's patches/ folder and the shipped one.

    The workspace's file wins where both have a form. An unedited copy of a shipped form covers
    only that form's range. A form that the user wrote or edited also covers the later shipped
    forms' ranges, because those would silently drop the user's change.
    """
    own, shipped = _find_forms(own_folder, name), _find_forms(shipped_folder, name)
    files = shipped | own
    forms = {start: load(path, name) for start, path in files.items()}

    def is_copy(start: Version) -> bool:
        return start in shipped and load(shipped[start], name).digest == forms[start].digest

    for start in sorted(shipped.keys() - own.keys()):
        previous = max((other for other in files if other < start), default=start)
        if previous in own and not is_copy(previous):
            del files[start], forms[start]
            remark = (
                f"this workspace's edited {form_name(name, previous)} hides the shipped form for "
                f"{start} and later; to use that, copy {shipped[start]} beside it"
            )
            forms[previous] = replace(forms[previous], remark=remark)
    return PatchForms(name, forms, files)


def is_hidden(shipped_file: Path, own_folder: Path, shipped_folder: Path) -> bool:
    """Say whether this is a later form of a shipped patch that the user's own form replaces."""
    stem, at, _ = shipped_file.stem.partition("@")
    if not at:
        return False
    name = str(shipped_file.with_stem(stem).relative_to(shipped_folder))
    return shipped_file not in read_forms(name, own_folder, shipped_folder).files.values()


def _find_forms(folder: Path, name: str) -> dict[Version, Path]:
    """Return a folder's files of one patch, by the version at which each starts."""
    first = folder / name
    pattern = rf"{re.escape(first.stem)}@[vV]?(\d+(?:\.\d+)*){re.escape(first.suffix)}"
    found = {FIRST: first}
    for path in sorted(first.parent.glob("*@*")):
        if match := re.fullmatch(pattern, path.name):
            found[Version(match[1])] = path
    return {start: path for start, path in found.items() if path.is_file()}
