"""Read a package's page on a simple index, as JSON (PEP 691) or HTML (PEP 503)."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from sparkwheels.core.platforms import PYTHONS
from sparkwheels.sources.tags import usable
from sparkwheels.sources.upstream import redact_url
from sparkwheels.sources.web import Web
from sparkwheels.util.errors import BadInput, Gone, Unreachable

ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
VERSIONS_LISTED = 5


class IndexLink(NamedTuple):
    filename: str
    url: str
    sha256: str | None
    yanked: bool
    requires_python: str | None


class SimpleIndex:
    def __init__(self, url: str, web: Web) -> None:
        self.url = url.rstrip("/") + "/"
        self._web = web
        self._pages: dict[str, list[IndexLink]] = {}

    def links(self, name: str) -> list[IndexLink]:
        name = canonicalize_name(name)
        if name not in self._pages:
            try:
                self._pages[name] = list(self._read(f"{self.url}{name}/"))
            except Gone:
                raise Gone(f"{self.url} has no such package", "Check its name.") from None
        return self._pages[name]

    def releases(self, name: str, yanked: bool = False) -> dict[Version, list[IndexLink]]:
        """Return the files that some supported platform can use, by version."""
        found: dict[Version, list[IndexLink]] = {}
        for link in self.links(name):
            version = _version(name, link.filename)
            if version and (yanked or not link.yanked) and _is_installable(link):
                found.setdefault(version, []).append(link)
        return found

    def best(self, wanted: Requirement) -> tuple[Version, list[IndexLink]]:
        exact = any(s.operator in ("==", "===") and "*" not in s.version for s in wanted.specifier)
        releases = self.releases(wanted.name)
        if exact:  # As with pip, only an exact pin gets yanked files, and only if it must.
            releases = self.releases(wanted.name, yanked=True) | releases
        version = max(wanted.specifier.filter(releases), default=None)
        if version is None:
            newest = ", ".join(map(str, sorted(releases, reverse=True)[:VERSIONS_LISTED]))
            hint = f"The newest are {newest}." if newest else None
            raise BadInput(f"{self.url} has no such version for Linux", hint)
        return version, releases[version]

    def _read(self, page: str) -> Iterator[IndexLink]:
        answer = self._web.get(page, ACCEPT)
        base = redact_url(answer.url)
        if "json" not in answer.headers.get("Content-Type", ""):
            (parser := _Anchors(base)).feed(answer.content.decode(errors="replace"))
            yield from parser.links
            return
        try:
            for file in answer.json()["files"]:
                url, digest = urljoin(base, file["url"]), file.get("hashes", {}).get("sha256")
                python, yanked = file.get("requires-python"), bool(file.get("yanked"))
                yield IndexLink(file["filename"], url, digest and digest.lower(), yanked, python)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Unreachable(f"{page} is not a simple index's page", "Check its URL.") from None


class _Anchors(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self.base = base
        self.links: list[IndexLink] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        url, fragment = urldefrag(urljoin(self.base, given.get("href") or ""))
        if tag == "base":
            self.base = url
        elif tag == "a":
            name = unquote(urlsplit(url).path.rpartition("/")[2])
            digest = fragment[7:].lower() if fragment.startswith("sha256=") else None
            python = given.get("data-requires-python")
            self.links.append(IndexLink(name, url, digest, "data-yanked" in given, python))


def parse_requirement(text: str) -> Requirement:
    hint = 'Write it like "vllm==0.35.0".'
    try:
        requirement = Requirement(text.strip())
    except InvalidRequirement:
        raise BadInput(f"{redact_url(text)!r} is not a package and version", hint) from None
    if requirement.url:
        raise BadInput(f"the requirement on {requirement.name} names a URL", hint)
    return requirement


def _version(name: str, filename: str) -> Version | None:
    """Return the version in the name of one of this package's files, or None for any other."""
    # `packaging` knows only the two standard kinds of sdist.
    standard = re.sub(r"\.(tar\.bz2|tar\.xz|tgz)$", ".tar.gz", filename)
    parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
    try:
        project, version = parse(standard)[:2]
    except ValueError:
        return None
    is_plain_name = re.fullmatch(r"[\w.+!-]+", filename, re.ASCII)
    return version if is_plain_name and project == canonicalize_name(name) else None


def _is_installable(link: IndexLink) -> bool:
    try:
        pythons = SpecifierSet(link.requires_python or "")
    except InvalidSpecifier:
        pythons = SpecifierSet()
    return usable(link.filename) and any(f"{python}.99" in pythons for python in PYTHONS)
