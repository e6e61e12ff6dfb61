"""Write a release into an export, and make it the one that the export's readers follow."""

import re
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparkindex.state import next_serial
from sparkwheels import index
from sparkwheels.builder import parts, store
from sparkwheels.builder.finalize import read_record
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release, Wheel
from sparkwheels.exports.catalog import (
    LINKS,
    MANIFEST,
    CachedWheel,
    Catalog,
    Document,
    ExportedProfile,
    ExportedRelease,
    ExportPromotion,
    digests,
    part_file,
    release_folder,
)
from sparkwheels.exports.pages import LINK_LIST, DependencyLink, StaticPages
from sparkwheels.exports.signing import own_signer
from sparkwheels.exports.writer import RESERVED_NAMES, ExportWriter, writing
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows.exports.dependencies import Mode, add_dependencies, wanted_files
from sparkwheels.workflows.exports.documents import public_documents
from sparkwheels.workflows.project import Project
from sparkwheels.workflows.releases.published_wheels import wheel_files

# A check's output may quote a path or a host, so only these fields are published.
PUBLIC_CHECK_FIELDS = ("component", "check", "depth", "passed")


@dataclass(frozen=True)
class ExportRequest:
    directory: Path
    files_url: str | None = None  # None keeps the export's own.
    dependencies: Mode = "auto"
    pythons: Sequence[str] = ()


@dataclass(frozen=True)
class ExportOutcome:
    key: str
    files_url: str
    written: Mapping[str, int]  # The size of each file that was written, by its path.
    parts: int
    linked: int  # How many of the dependencies' files are links, and how many are copies.
    copied: int


def parse_files_url(text: str) -> str | None:
    """Return the value of --files-url as a folder's URL. `off` gives the export's own files/."""
    text = text.strip()
    if text.lower() in ("", "off"):
        return "" if text else None
    if not re.fullmatch(r"https?://[^/@?#]+(/[^?#]*)?", text) or not re.fullmatch("[!-~]+", text):
        hint = "Give the folder's http or https URL. It is published, so leave out any login."
        raise BadInput("--files-url is not a plain URL", hint)
    return f"{text.rstrip('/')}/"


def export(project: Project, release: Release, request: ExportRequest) -> ExportOutcome:
    home, name = project.home, release.profile
    if name in RESERVED_NAMES:
        raise BadInput(f"an export uses the name {name!r} itself", "Rename the profile.")
    proof = _public_proof(home, release)
    documents, folder = public_documents(project, release)
    wanted = wanted_files(release, request.pythons)
    signer = own_signer(home)
    with home.in_use(), writing(request.directory, signer, request.files_url) as writer:
        old = writer.old
        profile = old.profiles.get(name, ExportedProfile())
        wheels = add_wheels(writer, home, release)
        known = _known_links(writer, profile, release)
        links = add_dependencies(writer, project.vault, wanted, known, request.dependencies)
        documents[LINKS] = LINK_LIST.dump_json(links, indent=1)
        signed = _add_documents(writer, profile, release, documents)
        proof = _merge_proofs(profile.releases.get(release.id), proof)
        exported = ExportedRelease(cpu=release.cpu, definition=folder, documents=signed, **proof)
        profiles = old.profiles | {name: _with_promoted(profile, release, exported)}
        changes = {"files_url": writer.files_url, "files": writer.files, "profiles": profiles}
        catalog = old.model_copy(update=changes | {"wheels": old.wheels | wheels})
        _write_pages(writer, catalog, release)
        writer.commit(catalog)
    linked = sum(bool(link.url) for link in links)
    part_count = len({part for wheel in wheels.values() for part in wheel.parts})
    return ExportOutcome(
        signer.public_key, writer.files_url, writer.written, part_count, linked, len(links) - linked
    )


def _public_proof(home: Home, release: Release) -> dict[str, Any]:
    """Return the fields of `ExportedRelease` that say when it was staged, and what it passed."""
    kept = index.release_state(home, release.profile, release.id)
    if not kept or not kept["smoke"]:
        hint = f"Run wheels.smoke --release {release.id} first."
        raise Failure(f"release {release.id} has never passed a smoke test", hint)
    depth, checks = kept["smoke"]["depth"], kept["smoke"]["checks"]
    public = [{key: check.get(key) for key in PUBLIC_CHECK_FIELDS} for check in checks]
    smoke = {"depth": depth, "checks": public}
    return {"created": kept["created"], "smoke": smoke, "gpus": kept.get("gpus", [])}


def _merge_proofs(old: ExportedRelease | None, proof: dict[str, Any]) -> dict[str, Any]:
    """Keep the date and any GPU run that readers have seen. Another home may have exported them."""
    if old and old.gpus and not proof["gpus"]:
        return old.model_dump(include=set(proof))
    return proof | {"created": old.created} if old else proof


def add_wheels(writer: ExportWriter, home: Home, release: Release) -> dict[str, CachedWheel]:
    """Add the release's wheels and their kept parts, and return their entries by key."""
    entries = {}
    for wheel in release.all_wheels:
        entry = writer.old.wheels.get(wheel.key)
        writer.require_no_other(wheel.filename, wheel.sha256)
        names = {part.name for part in store.parts_of(home, wheel.key)}
        names.update(entry.parts if entry else ())
        if entry is None or not writer.holds(wheel.filename):
            entry = _add_wheel(writer, home, wheel)
        held = [name for name in sorted(names) if _add_part(writer, home.parts / name)]
        entries[wheel.key] = entry.model_copy(update={"parts": tuple(held)})
    return entries


def _add_wheel(writer: ExportWriter, home: Home, wheel: Wheel) -> CachedWheel:
    with console.progress(f"Exporting {wheel.name}"), wheel_files(home, [wheel]) as [path]:
        writer.add_large(wheel.filename, wheel.sha256, path)
        inputs = digests(read_record(path).inputs)
    return CachedWheel(name=wheel.name, filename=wheel.filename, inputs=inputs)


def _add_part(writer: ExportWriter, part: Path) -> bool:
    """Add a kept part, and say whether the export has it. One that was pruned is left out."""
    name = part_file(part.name)
    if writer.holds(name):
        return True
    if not parts.verify(part):
        return False
    writer.files.pop(name, None)  # Its copy is lost, so no reader can rely on those bytes.
    executable = bool(part.stat().st_mode & stat.S_IXUSR)
    writer.add_large(name, files.sha256(part), part, executable=executable)
    return True


def _known_links(
    writer: ExportWriter, profile: ExportedProfile, release: Release
) -> dict[str, DependencyLink]:
    """Return the dependencies' entries of this release and of the promoted ones, by file name."""
    promoted = [promotion.release for promotion in profile.promoted().values()]
    known: dict[str, DependencyLink] = {}
    for each in [*promoted, release.id]:
        if each in profile.releases:
            path = f"{release_folder(release.profile, each)}/{LINKS}"
            data = writer.read(path, profile.releases[each].documents[LINKS])
            known |= {link.filename: link for link in LINK_LIST.validate_json(data or b"[]")}
    return known


def _add_documents(
    writer: ExportWriter, profile: ExportedProfile, release: Release, documents: dict[str, bytes]
) -> dict[str, Document]:
    """Write the release's small files. A manifest that readers may have seen is not replaced."""
    top, old = release_folder(release.profile, release.id), profile.releases.get(release.id)
    if old and (first := writer.read(f"{top}/{MANIFEST}", old.documents[MANIFEST])):
        documents = documents | {MANIFEST: first}
    return {
        path: writer.write(f"{top}/{path}", content, durable=True)
        for path, content in documents.items()
    }


def _with_promoted(old: ExportedProfile, release: Release, new: ExportedRelease) -> ExportedProfile:
    history, live = old.history, old.promoted().get(release.cpu)
    if not live or live.release != release.id:
        serial = next_serial(promotion.serial for promotion in history)
        history += (ExportPromotion(release=release.id, cpu=release.cpu, serial=serial),)
    return ExportedProfile(releases=old.releases | {release.id: new}, history=history)


def _write_pages(writer: ExportWriter, catalog: Catalog, release: Release) -> None:
    """Write this release's pages. If files have moved, every page that links to them changes."""
    pages = StaticPages(writer, catalog)
    have_moved = any(
        catalog.files[name].folder_url != file.folder_url for name, file in writer.old.files.items()
    )
    for name in catalog.profiles if have_moved else [release.profile]:
        for each in catalog.profiles[name].releases if have_moved else [release.id]:
            pages.write_release(name, each)
        pages.write_profile(name)
    pages.write_front_page()
