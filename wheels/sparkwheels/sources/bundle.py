"""Read and write bundles: tar files that take part of the vault to another machine.

Commits and files are checked against their hashes on import, so a damaged bundle cannot put
anything wrong into a vault.
"""

import hashlib
import io
import shutil
import tarfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Literal

from pydantic import Field, ValidationError

from sparkwheels.core.pins import Commit, FileName, GitPin, PackageFile, Sha256, Source, UrlPin
from sparkwheels.sources.archives import open_tar
from sparkwheels.sources.downloads import filename
from sparkwheels.sources.vault import Vault, commits_of
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput, about
from sparkwheels.util.frozen import Frozen
from sparkwheels.util.process import CommandFailed

CONTENTS = "contents.json"
MAX_BYTES = 64 << 20  # Of the list of contents, and of each profile, lock and patch.
IMAGES = "images.tar"
RETRY_HINT = "Copy it again, or export it again."
WorkspaceFile = Annotated[str, Field(pattern=r"^(pins|patches)(/[^./\x00][^/\x00]*)+$")]


class BundleContents(Frozen):
    format: Literal[1] = 1
    profile: str
    platform: str
    commits: dict[Commit, str | None]  # With the version that each was tagged with.
    files: tuple[tuple[Sha256, FileName], ...]
    workspace: dict[WorkspaceFile, Sha256]
    images: tuple[str, ...] = ()


@dataclass
class Intake:
    """What was read from a bundle."""

    contents: BundleContents
    added: int = 0
    workspace: dict[str, bytes] = field(default_factory=dict)


def write(
    path: Path,
    vault: Vault,
    sources: Iterable[Source],
    workspace: Mapping[str, bytes],
    image_archive: Path | None,
    **other_fields: object,
) -> BundleContents:
    """Write a bundle. `other_fields` are the remaining fields of `BundleContents`."""
    sources = list(sources)
    commits = [commit for pin in sources if isinstance(pin, GitPin) for commit in commits_of(pin)]
    downloads = {(x.sha256, filename(x)): x for x in sources if isinstance(x, PackageFile | UrlPin)}
    listed = {
        "commits": {commit: vault.commits.version(commit) for commit in commits},
        "files": sorted(downloads),
        "workspace": {name: hashlib.sha256(data).hexdigest() for name, data in workspace.items()},
    }
    contents = BundleContents.model_validate(listed | other_fields)
    with (
        files.atomic(path) as unfinished,
        tarfile.open(unfinished, "w", dereference=True) as tar,
        console.progress(f"Writing {path}") as report,
    ):
        for name, data in {CONTENTS: contents.model_dump_json().encode(), **workspace}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
        for commit in contents.commits:
            with vault.commits.pack(commit) as pack:
                tar.add(pack, f"commits/{commit}")
        for done, ((sha256, name), source) in enumerate(downloads.items(), 1):
            vault.downloads.verify(source)  # If it is damaged, vault.file fetches it again.
            tar.add(vault.file(source), f"files/{sha256}/{name}")
            report(done, len(downloads))
        if image_archive:
            tar.add(image_archive, IMAGES)
    return contents


def read(path: Path, vault: Vault, load_images: Callable[[Path], None]) -> Intake:
    """Add whatever the vault lacks from a bundle. Items added before an error are kept."""
    with about(str(path)):
        if not path.is_file():
            raise BadInput("there is no such file", "Make one with sources.export.")
        try:
            with open_tar(path) as tar, console.progress(f"Reading {path}") as report:
                return _import_members(tar, vault, load_images, report)
        except (tarfile.TarError, EOFError, KeyError):
            raise BadInput("it is not a whole bundle from sources.export", RETRY_HINT) from None


def _import_members(
    tar: tarfile.TarFile,
    vault: Vault,
    load_images: Callable[[Path], None],
    report: Callable[[int, int], None],
) -> Intake:
    entries = {entry.name: entry for entry in tar}  # tarfile's getmember is a linear search.

    def member(name: str) -> IO[bytes]:
        if not entries[name].isfile() or not (file := tar.extractfile(entries[name])):
            raise KeyError(name)
        return file

    def copy(name: str, to: Path) -> None:
        with to.open("wb") as file:
            shutil.copyfileobj(member(name), file, 1 << 20)

    try:
        contents = BundleContents.model_validate_json(member(CONTENTS).read(MAX_BYTES))
    except ValidationError:
        hint = "Use the same version of sparkwheels on both machines."
        raise BadInput("its list of contents cannot be read", hint) from None
    intake = Intake(contents)
    for name, sha256 in contents.workspace.items():
        intake.workspace[name] = member(name).read(MAX_BYTES)
        if hashlib.sha256(intake.workspace[name]).hexdigest() != sha256:
            raise BadInput(f"{name} is damaged", RETRY_HINT)
    for commit, version in contents.commits.items():
        if not vault.commits.verify(commit):
            with files.scratch(vault.commits.partial, "bundle") as folder:
                copy(f"commits/{commit}", pack := folder / "pack")
                try:
                    with pack.open("rb") as file:
                        vault.commits.add_pack(file, commit)
                except CommandFailed:
                    raise BadInput(f"commit {commit} is damaged", RETRY_HINT) from None
            vault.commits.note_version(commit, version)
            intake.added += 1
    for done, (sha256, name) in enumerate(contents.files, 1):
        if not vault.downloads.verify(PackageFile(name=name, filename=name, sha256=sha256)):
            try:
                vault.downloads.keep(name, sha256, partial(copy, f"files/{sha256}/{name}"))
            except BadInput:
                raise BadInput(f"{name} is damaged", RETRY_HINT) from None
            intake.added += 1
        report(done, len(contents.files))
    if contents.images:
        with files.scratch(vault.commits.partial, "bundle") as folder:
            copy(IMAGES, archive := folder / IMAGES)
            load_images(archive)
    return intake
