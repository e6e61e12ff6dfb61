"""Give an export a page entry for each of a release's locked dependencies."""

from collections.abc import Mapping, Sequence
from typing import Literal
from urllib.parse import urlsplit

from sparkindex.pythons import pythons
from sparkwheels.core.pins import PackageFile
from sparkwheels.core.platforms import PYTHONS
from sparkwheels.core.release import Release
from sparkwheels.exports.pages import DependencyLink
from sparkwheels.exports.writer import ExportWriter
from sparkwheels.sources import Vault, redact_url, select_wheels
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Failure, about, suggest
from sparkwheels.util.parallel import in_parallel

Mode = Literal["auto", "link", "copy"]


def wanted_files(release: Release, chosen: Sequence[str]) -> list[PackageFile]:
    """Return the dependencies' wheels for these Pythons, or else for all that the release fits."""
    if unknown := [python for python in chosen if python not in PYTHONS]:
        raise BadInput(f"locks do not cover Python {unknown[0]!r}", suggest("", PYTHONS))
    ours = {wheel.name for wheel in release.wheels}
    pins = [pin for pin in release.dependencies if pin.name not in ours]
    wanted = select_wheels(pins, release.cpu, release.python)
    for python in chosen or pythons(release.model_dump(mode="json")) or PYTHONS:
        try:
            wanted += select_wheels(pins, release.cpu, python)
        except Failure:
            if chosen:  # By default, skip a Python for which some dependency has no wheel.
                raise
    return sorted(set(wanted), key=lambda file: file.filename)


def add_dependencies(
    writer: ExportWriter,
    vault: Vault,
    wanted: Sequence[PackageFile],
    known: Mapping[str, DependencyLink],
    mode: Mode,
) -> list[DependencyLink]:
    """Link to each file, or copy it into the export. `known` has the export's earlier entries.

    By default only the public index is linked to. A mirror's address is a name on the user's
    network, which the export must not reveal and its readers may not be able to reach.
    """

    def is_usable(file: PackageFile) -> bool:
        link = known.get(file.filename)
        if link is None or link.sha256 != file.sha256:
            return False
        if link.url:
            return mode != "copy"
        return mode != "link" and writer.holds(file.filename)

    links = {file: known[file.filename] for file in wanted if is_usable(file)}
    new = [file for file in wanted if file not in links]
    if new and (mode == "link" or (mode == "auto" and _may_link(vault))):
        with console.progress(f"Finding {len(new)} dependencies on the package index"):
            links |= zip(new, _find_upstream(vault, new), strict=True)
    elif new:
        _copy(writer, vault, new)
        links |= {file: DependencyLink(filename=file.filename, sha256=file.sha256) for file in new}
    return [links[file] for file in wanted]


def _may_link(vault: Vault) -> bool:
    from pypiserver.config import DEFAULTS

    if vault.access.offline:
        return False
    return urlsplit(vault.upstream).netloc == urlsplit(str(DEFAULTS.FALLBACK_URL)).netloc


def _copy(writer: ExportWriter, vault: Vault, wanted: Sequence[PackageFile]) -> None:
    for file in wanted:
        writer.require_no_other(file.filename, file.sha256)
    lacking = [file for file in wanted if not writer.holds(file.filename)]
    vault.fetch_all(lacking)
    with console.progress("Copying the dependencies") as report:
        for done, file in enumerate(lacking):
            report(done, len(lacking))
            writer.add_large(file.filename, file.sha256, vault.file(file))


def _find_upstream(vault: Vault, wanted: Sequence[PackageFile]) -> list[DependencyLink]:
    def find(file: PackageFile) -> DependencyLink:
        with about(file.name):
            listed = vault.links(file.name)
        for link in listed:
            if link.filename == file.filename and link.sha256 in (None, file.sha256):
                return DependencyLink(
                    filename=file.filename,
                    sha256=file.sha256,
                    url=redact_url(link.url),
                    requires_python=link.requires_python,
                )
        hint = "Add --dependencies copy, which takes it from the vault."
        raise Failure(f"the package index no longer has {file.filename}", hint)

    return in_parallel(find, wanted)
