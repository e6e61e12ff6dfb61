"""The vault: whatever has once been pinned or fetched is kept, so it can always be built again."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from sparkwheels.core.home import Home
from sparkwheels.core.pins import GitPin, PackageFile, PackagePin, Source, UrlPin, WheelsPin
from sparkwheels.sources.access import Access
from sparkwheels.sources.commits import Commits, DamagedSource
from sparkwheels.sources.downloads import Downloads, filename, url_filename
from sparkwheels.sources.local import LocalProjects, require_project
from sparkwheels.sources.repositories import Repositories
from sparkwheels.sources.upstream import default_index
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput, Failure, Unreachable, about, raise_all
from sparkwheels.util.parallel import in_parallel
from sparkwheels.util.paths import escapes, passes_link

if TYPE_CHECKING:
    from sparkwheels.sources.simple import IndexLink, SimpleIndex
    from sparkwheels.sources.web import Web

FORMAT = 1
PACKAGES_NAMED = 5


class Vault:
    """Fetches pinned sources, and stores them for good.

    `credentials` are URLs as the profile wrote them. Pins and messages get them redacted.
    """

    def __init__(
        self,
        home: Home,
        upstream: str | None = None,
        offline: bool = False,
        credentials: Iterable[str] = (),
    ) -> None:
        root = home.vault / f"v{FORMAT}"
        self.home = home
        self.access = Access(offline, credentials)
        self.commits = Commits(root / "commits", root / "partial")
        self.downloads = Downloads(root / "files", root / "partial", home)
        self.repositories = Repositories(self.commits, self.access)
        self.local = LocalProjects(home)
        self.asked: set[Source] = set()  # Whatever this run has needed, for sources.export.
        self._upstream = upstream

    @cached_property
    def upstream(self) -> str:
        """The package index's URL. It may hold credentials, so show it with `redact_url`."""
        return self._upstream or default_index()

    def pin_git(
        self,
        url: str,
        ref: str,
        replacements: Mapping[str, tuple[str, str]] = {},
        only_submodules: Sequence[str] | None = None,
    ) -> GitPin:
        """Resolve a branch, tag or commit, and keep it with its submodules.

        `replacements` gives a (url, ref) for the submodule at a path. `only_submodules` limits
        the top-level ones, and may name some that this commit lacks.
        """
        if Path(url).is_dir():
            url = str(Path(url).resolve())
        return self.repositories.pin(url, ref, replacements, only_submodules)

    def pin_package(self, requirement: str) -> PackagePin:
        from sparkwheels.sources.simple import parse_requirement

        wanted = parse_requirement(requirement)
        with about(f"{wanted.name}{wanted.specifier}"):
            version, links = self._index.best(wanted)
            hashes = {
                link.filename: link.sha256
                or self._download(link.url, link.filename, None, link.size)
                for link in sorted(links, key=lambda link: link.filename)
            }
        name, marker = canonicalize_name(wanted.name), str(wanted.marker or "")
        return PackagePin(name=name, version=str(version), marker=marker, files=hashes)

    def pin_wheels(self, index: str, requirement: str) -> WheelsPin:
        """Pin the newest wheels on another index, development versions included."""
        url = self.access.learn(index)
        with about(requirement):
            name, version, links = self.newest_wheels(url, requirement)
        with console.progress(f"Fetching {name} {version}"):
            wheels = tuple(
                # Such indexes seldom list hashes, and then only a download can tell them.
                UrlPin(url=link.url, sha256=link.sha256) if link.sha256 else self.pin_url(link.url)
                for link in sorted(links)
            )
        return WheelsPin(url=url, name=name, version=version, files=wheels)

    def newest_wheels(self, index: str, requirement: str) -> "tuple[str, str, list[IndexLink]]":
        """Return the name, version and wheels of the best match on another index."""
        from sparkwheels.sources.simple import SimpleIndex, parse_requirement

        wanted = parse_requirement(requirement)
        wanted.specifier.prereleases = True
        version, links = SimpleIndex(index, self.web).best(wanted)
        if wheels := [link for link in links if link.filename.endswith(".whl")]:
            return wanted.name, str(version), wheels
        raise BadInput(f"{index} has no wheel of version {version}", "Name another version.")

    def links(self, name: str) -> "list[IndexLink]":
        """Return the files that the package index lists for a package."""
        return self._index.links(name)

    def versions(self, name: str) -> list[Version]:
        """Return the installable versions that are not yanked, oldest first."""
        with about(name):
            return sorted(self._index.releases(name))

    def pin_url(self, url: str, sha256: str | None = None) -> UrlPin:
        url = self.access.learn(url)
        if sha256 is None:
            with about(url):
                return UrlPin(url=url, sha256=self._download(url, url_filename(url), None))
        digest = sha256.strip().lower().removeprefix("sha256:")
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise BadInput(f"{url}: {sha256!r} is not a sha256", "It has 64 hexadecimal digits.")
        self.file(pin := UrlPin(url=url, sha256=digest))
        return pin

    def has(self, source: Source) -> bool:
        if isinstance(source, Path):
            return source.is_dir()
        if isinstance(source, GitPin):
            return all(map(self.commits.has, commits_of(source)))
        return self.downloads.has(source)

    def fetch_all(self, sources: Iterable[Source], owners: Mapping[Source, str] = {}) -> None:
        """Fetch what is missing, and report all failures together, each with its owner's name."""
        self.asked.update(wanted := dict.fromkeys(sources))
        missing = [source for source in wanted if not self.has(source)]
        if not missing:
            return
        done: dict[Source, list[Failure]] = {}
        quiet = nullcontext(lambda count, total: None)
        bar = quiet if self.access.offline else console.progress("Fetching sources")

        def attempt(source: Source) -> None:
            # Report during a download too, so that a log shows that a long one is still running.
            done[source] = self._try_fetch(source, lambda _: report(len(done), len(missing)))
            report(len(done), len(missing))

        with bar as report:
            in_parallel(attempt, missing)
        raise_all(_group_failures({source: done[source] for source in missing}, owners))

    def file(self, source: PackageFile | UrlPin) -> Path:
        """Return the path of a read-only file in the vault, fetching it if necessary."""
        self.fetch_all([source])
        return self.downloads.path(source)

    def lay_out(
        self, source: Source, destination: Path, is_wanted: Callable[[str], bool] = lambda _: True
    ) -> None:
        """Write a plain tree, whole or not at all. `destination` must be absent or empty.

        An archive's files are left out unless `is_wanted` accepts their path, which saves time.
        """
        try:
            self._lay_out(source, destination.absolute(), is_wanted)
        except DamagedSource as failure:
            console.warn(f"{failure}\nIt is kept until a new copy has arrived.")
            self._lay_out(source, destination.absolute(), is_wanted)

    def _lay_out(self, source: Source, destination: Path, is_wanted: Callable[[str], bool]) -> None:
        self.fetch_all([source])
        with files.atomic(destination) as tree:
            if isinstance(source, Path):
                self.local.copy(source, tree)
            elif isinstance(source, GitPin):
                self._check_out(source, tree)
            else:
                from sparkwheels.sources.archives import unpack

                archive = self.downloads.path(source)
                if not self.downloads.verify(source):
                    raise DamagedSource(f"the vault's copy of {archive.name} is damaged")
                unpack(archive, tree, is_wanted)

    def _check_out(self, pin: GitPin, tree: Path) -> None:
        self.commits.check_out(pin.commit, tree)
        for submodule in sorted(pin.submodules, key=lambda submodule: submodule.path):
            path = submodule.path
            if escapes(path) or passes_link(tree, f"{path}/file"):
                raise BadInput(f"submodule {path} of {pin.url} lies outside the tree")
            self.commits.check_out(submodule.commit, tree / path)

    def _try_fetch(self, source: Source, advance: Callable[[int], None]) -> list[Failure]:
        """Fetch one source, and return what went wrong."""
        if isinstance(source, GitPin):
            return self._try_fetch_git(source)
        try:
            if isinstance(source, Path):
                require_project(source)
            elif isinstance(source, UrlPin):
                self._download(source.url, filename(source), source.sha256, None, advance)
            else:
                link = self._locate(source)
                self._download(link.url, source.filename, source.sha256, link.size, advance)
        except Failure as failure:
            return [failure]
        return []

    def _try_fetch_git(self, pin: GitPin) -> list[Failure]:
        failures = []
        parts = [("", pin.url, pin.commit, pin.ref)]
        parts += [(sub.path, sub.url, sub.commit, "HEAD") for sub in pin.submodules]
        for path, url, commit, ref in parts:
            try:
                with about(f"submodule {path}") if path else nullcontext():
                    self.repositories.keep(url, commit, ref)
            except Failure as failure:
                failures.append(failure)
        return failures

    def _locate(self, source: PackageFile) -> "IndexLink":
        for link in self.links(source.name):
            if link.filename == source.filename:
                return link
        raise Unreachable(
            f"{self._index.url} no longer lists it",
            "Move the pin with pins.update, or bring the file here with sources.import.",
        )

    def _download(
        self,
        url: str,
        name: str,
        sha256: str | None,
        size: int | None = None,
        advance: Callable[[int], None] = lambda _: None,
    ) -> str:
        url = self.access.learn(url)
        if path := local_file(url):
            if not path.is_file():
                raise BadInput("there is no such file", "A profile's paths start at the workspace.")
            return self.downloads.keep(name, sha256, partial(shutil.copyfile, path))
        fetch = partial(self.web.download, url, advance=advance, limit=size)
        return self.downloads.keep(name, sha256, fetch)

    @cached_property
    def web(self) -> "Web":
        self.access.require_network()
        from sparkwheels.sources.web import Web

        return Web(self.access)

    @cached_property
    def _index(self) -> "SimpleIndex":
        web = self.web  # An offline run fails here, before the index is looked for.
        from sparkwheels.sources.simple import SimpleIndex

        return SimpleIndex(self.access.learn(self.upstream), web)


def local_file(url: str) -> Path | None:
    """Return the path in a file:// URL, or None for any other."""
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def commits_of(pin: GitPin) -> list[str]:
    return [pin.commit, *(submodule.commit for submodule in pin.submodules)]


def _group_failures(
    failures: Mapping[Source, list[Failure]], owners: Mapping[Source, str]
) -> list[Failure]:
    """Name each failure's source. Packages that failed for one reason share a line."""
    summary: list[Failure] = []
    packages: dict[tuple[type[Failure], str, str | None], list[str]] = defaultdict(list)
    for source, found in failures.items():
        owner = f"{owners[source]}: " if source in owners else ""
        for failure in found:
            kind = BadInput if isinstance(failure, BadInput) else Unreachable
            if isinstance(source, PackageFile):
                packages[kind, failure.message, failure.hint].append(owner + source.filename)
            else:
                url = f"{source.url}: " if isinstance(source, UrlPin) else ""
                summary.append(kind(owner + url + failure.message, failure.hint))
    for (shared, message, hint), names in packages.items():
        more = len(names) - PACKAGES_NAMED
        subjects = names[:PACKAGES_NAMED] + ([f"each of {more} more files"] if more > 0 else [])
        summary += [shared(f"{subject}: {message}", hint) for subject in subjects]
    return summary
