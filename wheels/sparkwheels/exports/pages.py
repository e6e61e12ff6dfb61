"""An export's static pages: the simple indexes, the Dockerfiles, and the page for people."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from urllib.parse import quote

from pydantic import TypeAdapter

from sparkindex import dockerfile, metapackage, names, simple, status_page
from sparkindex.instructions import CONSTRAINTS
from sparkindex.manifest import constraints_txt, requirements_txt
from sparkindex.pythons import requires_python
from sparkindex.state import Manifest, State, empty_state, wheel_hashes
from sparkwheels.exports.catalog import LARGE_FILES, LINKS, MANIFEST, Catalog, release_folder
from sparkwheels.exports.writer import ExportWriter
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import Frozen

SUPERSEDED = "superseded by a later release"


class DependencyLink(Frozen):
    """A locked dependency's wheel."""

    filename: str
    sha256: str
    url: str = ""  # Empty if the export holds a copy.
    requires_python: str | None = None


LINK_LIST = TypeAdapter(list[DependencyLink])


class StaticPages(status_page.Site):
    """Writes the pages of a catalog. Their links are relative, so any host can serve them."""

    url = status_page.UNKNOWN_URL

    def __init__(self, writer: ExportWriter, catalog: Catalog) -> None:
        self._writer, self._catalog = writer, catalog
        self._document = cache(self._read_document)
        self.key = writer.signer.public_key

    def write_release(self, profile: str, release: str) -> None:
        """Write the pages that hold a host to one release."""
        top, manifest = release_folder(profile, release), self._manifest(profile, release)
        stack = self._write_metapackage(top, manifest, serial=0)
        self._write_simple(top, [*self._entries(top, profile, release), stack])
        self._writer.write(f"{top}/{CONSTRAINTS}", constraints_txt({stack.filename: manifest}))
        requirements = requirements_txt(manifest, stack.filename, stack.sha256)
        self._writer.write(f"{top}/requirements.txt", requirements)
        self._writer.write(f"{top}/Dockerfile", dockerfile.render(manifest, "", private=False))
        kept = self._catalog.profiles[profile].releases[release]
        smoke = kept.model_dump(include={"smoke", "gpus"})
        self._writer.write(f"{top}/smoke.json", json.dumps(smoke, indent=1))

    def write_profile(self, profile: str) -> None:
        """Write the pages that follow the profile's promoted releases.

        The release before each of them stays listed, as yanked. An installer that has read some
        pages before this run, and reads the rest after it, can then finish.
        """
        exported = self._catalog.profiles[profile]
        live = exported.promoted()
        previous = {each.cpu: each for each in exported.history if each != live[each.cpu]}
        entries, manifests = {}, {}
        for promotion in (*previous.values(), *live.values()):
            manifest = self._manifest(profile, promotion.release)
            stack = self._write_metapackage(profile, manifest, promotion.serial)
            yanked = None if promotion == live[promotion.cpu] else SUPERSEDED
            for entry in (*self._entries(profile, profile, promotion.release), stack):
                entries[entry.filename] = entry._replace(yanked=yanked)
            if not yanked:
                manifests[stack.filename] = manifest
        self._write_simple(profile, entries.values())
        self._writer.write(f"{profile}/{CONSTRAINTS}", constraints_txt(manifests))
        first = self._manifest(profile, live[min(live)].release)  # A Spark's aarch64 sorts first.
        text = dockerfile.render(first, "", private=False)
        self._writer.write(f"{profile}/Dockerfile", text)
        self._writer.write(f"{profile}/index.html", status_page.render(self, profile))

    def write_front_page(self) -> None:
        self._writer.write("index.html", status_page.render(self, None))

    def profiles(self) -> list[str]:
        return sorted(self._catalog.profiles)

    def state(self, profile: str) -> State:
        """Return as much of a running index's state as the page for people reads."""
        exported, state = self._catalog.profiles[profile], empty_state()
        for release, kept in exported.releases.items():
            identity = {"profile": profile, "id": release, "cpu": kept.cpu}
            stack = names.metapackage_filename(identity, serial=0)
            fields = kept.model_dump(mode="json") | {"metapackage": stack, "mirrored": False}
            state["releases"][release] = fields  # type: ignore[assignment]
        state["history"] = exported.model_dump(mode="json")["history"]
        return state

    def manifest(self, profile: str, release: str) -> Manifest | None:
        data = self._document(profile, release, MANIFEST)
        return json.loads(data) if data else None

    def file_url(self, root: str, sha256: str, filename: str) -> str:
        folder = self._catalog.files[filename].folder_url or f"{root}{LARGE_FILES}/"
        return folder + quote(filename)  # Some hosts read a bare + as a space.

    def more_links(self, profile: str, release: str) -> Mapping[str, str]:
        kept = self._catalog.profiles[profile].releases[release]
        folder = f"{kept.definition}/"
        paths = [path for path in kept.documents if path.startswith(folder)]
        return {path.removeprefix(folder): quote(path) for path in ["smoke.json", *paths]}

    def _entries(self, top: str, profile: str, release: str) -> list[simple.PageEntry]:
        """Return a release's wheels and dependencies, as the pages under `top` link to them."""
        root = "../" * (top.count("/") + 3)
        hashes = wheel_hashes(self._manifest(profile, release))
        ours = [DependencyLink(filename=name, sha256=sha256) for name, sha256 in hashes.items()]
        return [
            simple.PageEntry(
                link.filename,
                link.url or self.file_url(root, link.sha256, link.filename),
                link.sha256,
                link.requires_python,
            )
            for link in [*ours, *LINK_LIST.validate_json(self._required(profile, release, LINKS))]
        ]

    def _write_metapackage(self, top: str, manifest: Manifest, serial: int) -> simple.PageEntry:
        filename, data = metapackage.build(manifest, serial)
        self._writer.write(f"{top}/simple/{names.METAPACKAGE}/{filename}", data)
        sha256 = hashlib.sha256(data).hexdigest()
        return simple.PageEntry(
            filename, quote(filename), sha256, requires_python(manifest) or None
        )

    def _write_simple(self, top: str, entries: Iterable[simple.PageEntry]) -> None:
        pages: dict[str, list[simple.PageEntry]] = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: entry.filename):
            pages[names.project_of(entry.filename)].append(entry)
        # The metapackage names all the rest, so its page is written last.
        for project in sorted(pages, key=lambda project: project == names.METAPACKAGE):
            page = simple.html_project_page(project, pages[project])
            self._writer.write(f"{top}/simple/{project}/index.html", page)
        root_page = simple.root_page(simple.PLAIN_HTML, sorted(pages))
        self._writer.write(f"{top}/simple/index.html", root_page)

    def _manifest(self, profile: str, release: str) -> Manifest:
        manifest: Manifest = json.loads(self._required(profile, release, MANIFEST))
        return manifest

    def _required(self, profile: str, release: str, name: str) -> bytes:
        if data := self._document(profile, release, name):
            return data
        raise Failure(
            f"{self._writer.root / release_folder(profile, release) / name} is missing or changed",
            f"Restore it, or export that release again with --release {release}.",
        )

    def _read_document(self, profile: str, release: str, name: str) -> bytes | None:
        signed = self._catalog.profiles[profile].releases[release].documents[name]
        return self._writer.read(f"{release_folder(profile, release)}/{name}", signed)
