"""Download with retries for busy servers and dropped connections, but not for dead hosts."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import requests
import urllib3

from sparkwheels.sources.access import Access, origin
from sparkwheels.util import http
from sparkwheels.util.errors import BadInput, Failure, Gone, Unreachable, root_cause

RETRIES = 5
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60
CONNECT_SECONDS = 5
READ_SECONDS = 60
CHUNK_BYTES = 1 << 16
MAX_PAGE_BYTES = 128 << 20
_BUSY = {403, 408, 429, *range(500, 600)}  # Some CDNs throttle with 403.
_RUN_AGAIN = "Run again: downloads carry on where they stopped."
_CHECK_NETWORK = "Check the URL and this machine's network or proxy."


class TooLarge(Failure):
    """A download went on past its listed size, or a page past our limit."""


class WebPage(NamedTuple):
    url: str  # After any redirects.
    content_type: str
    content: bytes


class Web:
    def __init__(self, access: Access, *, netrc: bool = True, read_seconds: int = 0) -> None:
        """`read_seconds` is how long a server may stay silent. By default, the user's setting."""
        setting = os.environ.get("UV_HTTP_TIMEOUT") or os.environ.get("PIP_DEFAULT_TIMEOUT") or ""
        self._read_seconds = read_seconds or (int(setting) if setting.isdecimal() else READ_SECONDS)
        self._access = access
        self._netrc = netrc
        self._alive: set[str] = set()
        self._dead: dict[str, str] = {}

    def get(self, url: str, accept: str) -> WebPage:
        """Read a page into memory. One that breaks off is asked for again."""
        for _ in range(RETRIES + 1):
            try:
                with self._request(url, {"Accept": accept}) as answer:
                    return WebPage(
                        answer.url, answer.headers.get("Content-Type", ""), _read(answer)
                    )
            except requests.RequestException as error:
                cause = _cause(error)
        raise Unreachable(f"{origin(url)}: {cause}", _RUN_AGAIN)

    def check_exists(self, url: str) -> None:
        """Ask for a file, and read none of it. Not every server answers HEAD."""
        self._request(url, {}).close()

    def download(
        self,
        url: str,
        path: Path,
        advance: Callable[[int], None] = lambda _: None,
        extra_headers: Mapping[str, str] = {},
        limit: int | None = None,
    ) -> None:
        """Complete `path`, which may already hold the start of the file, up to `limit` bytes."""
        path.touch()
        failures, furthest = 0, path.stat().st_size
        while True:
            have = path.stat().st_size
            rest = {"Range": f"bytes={have}-"} if have else {}
            headers = {**extra_headers, "Accept-Encoding": "identity", **rest}
            try:
                with self._request(url, headers) as answer:
                    return _save(answer, path, advance, limit)
            except urllib3.exceptions.HTTPError as error:  # urllib3 does not retry a broken body.
                # Start counting again whenever an attempt gets further than all earlier ones.
                failures = 0 if path.stat().st_size > furthest else failures + 1
                furthest = max(furthest, path.stat().st_size)
                if failures > RETRIES:
                    raise Unreachable(f"{origin(url)}: {_cause(error)}", _RUN_AGAIN) from None

    def _request(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        self._access.require_network()
        if not re.match(r"https?://[^/]", url, re.IGNORECASE):
            raise BadInput(f"{url} is not an http or https URL")
        server = origin(url)
        if server in self._dead:
            raise Unreachable(self._dead[server], _CHECK_NETWORK)
        try:
            answer = http.request(
                "GET",
                self._access.as_written(url),
                retries=_retries(is_alive=server in self._alive),
                netrc=self._netrc,
                headers=headers,
                auth=self._access.login(url),
                stream=True,
                timeout=(CONNECT_SECONDS, self._read_seconds),
            )
        except requests.RequestException as error:
            cause = f"{server}: {_cause(error)}"
            if server in self._alive:
                raise Unreachable(cause, _RUN_AGAIN) from None
            self._dead[server] = cause
            raise Unreachable(cause, _CHECK_NETWORK) from None
        self._alive.add(server)
        if answer.ok or answer.status_code == 416:
            return answer
        answer.close()
        raise _refusal(
            answer.status_code, f"{server} answered {answer.status_code} {answer.reason}"
        )


def _retries(*, is_alive: bool) -> urllib3.Retry:
    """Return the retries for a server. One that has never answered gets only a second try."""
    unanswered = RETRIES if is_alive else 1
    return urllib3.Retry(
        RETRIES,
        connect=unanswered,
        read=unanswered,
        other=unanswered,
        status_forcelist=_BUSY,
        raise_on_status=False,
        backoff_factor=FIRST_PAUSE_SECONDS,
        backoff_jitter=FIRST_PAUSE_SECONDS,
        retry_after_max=LONGEST_PAUSE_SECONDS,
    )


def _read(answer: requests.Response) -> bytes:
    content = bytearray()
    for chunk in answer.iter_content(CHUNK_BYTES):
        content += chunk
        if len(content) > MAX_PAGE_BYTES:
            message = f"{origin(answer.url)} sends a page of over {MAX_PAGE_BYTES >> 20} MiB"
            raise TooLarge(message, "Check the URL.")
    return bytes(content)


def _save(
    answer: requests.Response, path: Path, advance: Callable[[int], None], limit: int | None
) -> None:
    if answer.status_code == 416:  # We have every byte already. The caller checks the hash.
        return
    with path.open("ab" if answer.status_code == 206 else "wb") as file:
        # Undecoded: some servers label a .tar.gz as gzip-encoded.
        for chunk in answer.raw.stream(CHUNK_BYTES, decode_content=False):
            if limit is not None and file.tell() + len(chunk) > limit:
                path.unlink()
                message = f"{origin(answer.url)} sends more than the {limit:,} bytes expected"
                raise TooLarge(message, "Check that server, and any proxy on the way.")
            file.write(chunk)
            advance(file.tell())


def _refusal(status: int, cause: str) -> Unreachable:
    if status == 401:
        return Unreachable(cause, "Write its URL as https://USER:TOKEN@host/..., or use ~/.netrc.")
    if status in _BUSY:
        return Unreachable(cause, _RUN_AGAIN)
    return (Gone if status in (404, 410) else Unreachable)(cause)


def _cause(error: BaseException) -> str:
    """Describe an error by its root cause. The outer messages quote the URL with its token."""
    error = root_cause(error)
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, ConnectionError | urllib3.exceptions.IncompleteRead):
        return "the connection was dropped"
    return type(error).__name__
