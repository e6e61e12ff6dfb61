"""The simple repository API, as HTML (PEP 503, 592, 658, 714) and as JSON (PEP 691, 700)."""

import json
import re
from html import escape
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

from sparkindex.errors import Refused
from sparkindex.state import FileRecord

API_VERSION = "1.1"
JSON = "application/vnd.pypi.simple.v1+json"
HTML = "application/vnd.pypi.simple.v1+html"
PLAIN_HTML = "text/html"
_CONTENT_TYPES = {
    JSON: JSON,
    JSON.replace("v1", "latest"): JSON,
    HTML: HTML,
    HTML.replace("v1", "latest"): HTML,
    "application/*": JSON,
    PLAIN_HTML: PLAIN_HTML,
    "text/*": PLAIN_HTML,
    "*/*": PLAIN_HTML,
}


class PageEntry(NamedTuple):
    """One file on a project's page."""

    filename: str
    url: str
    sha256: str
    requires_python: str | None = None
    metadata_sha256: str | None = None
    yanked: str | None = None  # The reason, which may be empty.


def negotiate(accept: str) -> str:
    """Return the content type that an Accept header prefers. JSON wins a tie."""
    weights = {}
    for entry in (accept or "*/*").lower().split(","):
        kind, _, parameters = entry.partition(";")
        weight = re.search(r"\bq=([01](?:\.\d*)?)", parameters)
        weights[kind.strip()] = float(weight[1]) if weight else 1.0
    best = max(_CONTENT_TYPES, key=lambda kind: weights.get(kind, 0))
    if not weights.get(best):
        raise Refused(f"this page is {JSON}, {HTML} or {PLAIN_HTML}", HTTPStatus.NOT_ACCEPTABLE)
    return _CONTENT_TYPES[best]


def root_page(kind: str, projects: list[str]) -> str:
    if kind == JSON:
        return _json(projects=[{"name": project} for project in projects])
    return _html("Simple index", [_anchor(name, {"href": f"{name}/"}) for name in projects])


def project_page(
    kind: str, project: str, files: list[FileRecord], yanked: dict[str, str], root: str
) -> str:
    """Render a project's files. `root` is a relative URL, so that proxies need no setup."""
    entries = [
        PageEntry(
            file["filename"],
            f"{root}-/files/{file['sha256']}/{quote(file['filename'])}",
            file["sha256"],
            file["requires_python"],
            file["metadata_sha256"],
            yanked.get(file["filename"]),
        )
        for file in files
    ]
    if kind != JSON:
        return html_project_page(project, entries)
    versions = list(dict.fromkeys(file["version"] for file in files))
    return _json(name=project, versions=versions, files=list(map(_as_json, entries, files)))


def html_project_page(project: str, entries: list[PageEntry]) -> str:
    return _html(f"Links for {project}", list(map(_as_html, entries)))


def _as_json(entry: PageEntry, file: FileRecord) -> dict[str, object]:
    return {
        "filename": entry.filename,
        "url": entry.url,
        "hashes": {"sha256": entry.sha256},
        "size": file["size"],
        "upload-time": file["uploaded"],
        "requires-python": entry.requires_python,
        # Leave out PEP 658's older key for this, on which pip 22.3 to 23.1 crash.
        "core-metadata": {"sha256": entry.metadata_sha256} if entry.metadata_sha256 else False,
        "yanked": False if entry.yanked is None else entry.yanked or True,
    }


def _as_html(entry: PageEntry) -> str:
    metadata = entry.metadata_sha256 and f"sha256={entry.metadata_sha256}"
    attributes = {
        "href": f"{entry.url}#sha256={entry.sha256}",
        "data-requires-python": entry.requires_python,
        "data-core-metadata": metadata,
        "data-dist-info-metadata": metadata,
        "data-yanked": entry.yanked,
    }
    return _anchor(entry.filename, attributes)


def _anchor(text: str, attributes: dict[str, str | None]) -> str:
    given = (f'{key}="{escape(value)}"' for key, value in attributes.items() if value is not None)
    return f"<a {' '.join(given)}>{escape(text)}</a><br>"


def _json(**fields: object) -> str:
    return json.dumps({"meta": {"api-version": API_VERSION}, **fields})


def _html(title: str, lines: list[str]) -> str:
    head = (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta name="pypi:repository-version" content="{API_VERSION}">'
        f"<title>{escape(title)}</title></head><body>"
    )
    return "\n".join([head, *lines, "</body></html>\n"])
