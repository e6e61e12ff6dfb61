"""Build HTTP responses, with ETags and ranges."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

from pypiserver.bottle_wrapper import HTTPResponse, parse_range_header, request

from sparkindex.errors import Missing, NotAllowed, Refused

TEXT = "text/plain"
IMMUTABLE = "max-age=31536000, immutable"
SAFETY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    "X-Content-Type-Options": "nosniff",
}


def page(text: str, kind: str) -> Any:
    """Respond with text that may change, so that clients revalidate it on each use."""
    data = text.encode(errors="replace")
    headers = {
        "Content-Type": f"{kind}; charset=utf-8" if kind.startswith("text/") else kind,
        "ETag": f'"{hashlib.sha256(data).hexdigest()[:32]}"',
        "Cache-Control": "no-cache",
        "Vary": "Accept",
        **SAFETY_HEADERS,
    }
    if _client_has(headers["ETag"]):
        return HTTPResponse(status=304, headers=headers)
    return HTTPResponse(data, headers=headers)


def download(path: Path, private: bool, freshness: str = IMMUTABLE) -> Any:
    """Respond with a stored file, or a range of it. gunicorn uses sendfile."""
    headers = {
        "Content-Type": "application/octet-stream",
        "ETag": f'"{path.name}"',
        "Cache-Control": f"{'private' if private else 'public'}, {freshness}",
        "Accept-Ranges": "bytes",
        **SAFETY_HEADERS,
    }
    try:
        file = path.open("rb", buffering=0)
    except FileNotFoundError:
        raise Missing("the index has no such file") from None
    size = os.fstat(file.fileno()).st_size
    start, end, status = 0, size, 200
    wanted = request.get_header("Range", "")
    unchanged = request.get_header("If-Range", headers["ETag"]) == headers["ETag"]
    if _client_has(headers["ETag"]):
        file.close()
        return HTTPResponse(status=304, headers=headers)
    if unchanged and re.fullmatch(r"bytes=(\d+-\d*|-\d+)", wanted):  # Else send the whole file.
        spans = list(parse_range_header(wanted, size))
        if not spans:
            file.close()
            return HTTPResponse(status=416, headers={"Content-Range": f"bytes */{size}"})
        (start, end), status = spans[0], 206
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        file.seek(start)
    return HTTPResponse(file, status, {**headers, "Content-Length": str(end - start)})


def refusal(error: Refused) -> Any:
    """Respond with an error. The status line repeats the message, as twine shows only that."""
    headers = {"Content-Type": f"{TEXT}; charset=utf-8", "Cache-Control": "no-store"}
    if isinstance(error, NotAllowed):
        headers["WWW-Authenticate"] = 'Basic realm="sparkindex"'
    line = f"{error.status.value} {re.sub('[^ -~]', '?', str(error)):.400}"
    return HTTPResponse(f"{error}\n".encode(errors="replace"), line, headers | SAFETY_HEADERS)


def _client_has(etag: str) -> bool:
    tags = {tag.strip() for tag in request.get_header("If-None-Match", "").split(",")}
    return not tags.isdisjoint({etag, f"W/{etag}", "*"})
