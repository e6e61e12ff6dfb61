"""Read a package's page on a simple index, as JSON (PEP 691) or HTML (PEP 503)."""

import json
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from pypi_simple import ProjectPage, UnsupportedRepoVersionError

from sparkwheels.core.platforms import PYTHONS
from sparkwheels.sources.tags import usable
from sparkwheels.sources.web import Web
from sparkwheels.util.errors import BadInput, Gone, Unreachable
from sparkwheels.util.urls import redact_url

ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
VERSIONS_LISTED = 5


class IndexLink(NamedTuple):
    filename: str
    url: str
    sha256: str | None
    yanked: bool
    requires_python: str | None
    size: int | None = None


class SimpleIndex:
    def __init__(self, url: str, web: Web) -> None:
        self.url = url.rstrip("/") + "/"
        self._web = web
        self._pages: dict[str, list[IndexLink]] = {}

    def links(self, name: str) -> list[IndexLink]:
        name = canonicalize_name(name)
        if name not in self._pages:
            try:
                self._pages[name] = self._read(name)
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

    def _read(self, name: str) -> list[IndexLink]:
        answer = self._web.get(f"{self.url}{name}/", ACCEPT)
        base = redact_url(answer.url)
        is_json = "json" in answer.content_type
        try:
            if is_json:
                page = ProjectPage.from_json_data(json.loads(answer.content), base)
            else:
                page = ProjectPage.from_html(name, answer.content, base)
        except (ValueError, UnsupportedRepoVersionError):
            raise Unreachable(f"{base} is not a simple index's page", "Check its URL.") from None
        return [
            IndexLink(
                # As pip does, go by an HTML link's address: its text can be anything.
                file.filename if is_json else unquote(urlsplit(file.url).path.rpartition("/")[2]),
                file.url,
                file.digests.get("sha256", "").lower() or None,
                file.is_yanked,
                file.requires_python,
                file.size,
            )
            for file in page.packages
        ]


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
