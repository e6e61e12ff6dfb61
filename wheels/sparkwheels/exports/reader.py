"""Read an export from a URL or a directory. Nothing is handed on until it has been verified."""

import hashlib
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from sparkwheels.core.home import Home
from sparkwheels.exports import publishers
from sparkwheels.exports.catalog import (
    CATALOG,
    LARGE_FILES,
    MAX_DOCUMENT_BYTES,
    Catalog,
    Document,
    LargeFile,
    open_catalog,
)
from sparkwheels.exports.errors import RETRY_HINT, Untrusted
from sparkwheels.sources.access import Access
from sparkwheels.sources.downloads import WrongHash, complete_download
from sparkwheels.sources.web import TooLarge, Web
from sparkwheels.util.errors import BadInput, Gone, about
from sparkwheels.util.urls import redact_url

READ_SECONDS = 10
Advance = Callable[[int], None]


def parse_location(text: str) -> str:
    """Return an export's URL, or its directory's absolute path, with no slash at the end."""
    text = text.strip().removesuffix(CATALOG).removesuffix("index.html")
    if text.lower().startswith("file://"):
        text = unquote(urlsplit(text).path)
    elif "://" in text:
        if not re.fullmatch(r"https?://[^/\s?#][^\s?#]*", text, re.IGNORECASE):
            hint = "Give the http or https URL of its top folder, or its directory."
            raise BadInput(f"{redact_url(text)} is not an export's address", hint)
        return text.rstrip("/")
    return str(Path(text).expanduser().resolve())


class Export:
    """Someone else's export. Only what their key has signed can be read from it."""

    def __init__(self, home: Home, location: str, key: str, offline: bool = False) -> None:
        """`location` is from `parse_location`. A login in it goes only to its own server."""
        self.home, self.key = home, key
        access = Access(offline)
        self.location = access.learn(location)
        self.is_local = "://" not in location
        # Ignore ~/.netrc: it has the token of the user's own index, which may share this host.
        self._web = Web(access, netrc=False, read_seconds=READ_SECONDS)
        self._catalog: Catalog | None = None

    @property
    def catalog(self) -> Catalog:
        """The export's state. One that is older than a state seen before is refused."""
        # Not a cached_property: in Python 3.11 one export that hangs would then block the others.
        self._catalog = self._catalog or self._read_catalog()
        return self._catalog

    def _read_catalog(self) -> Catalog:
        try:
            document = self._read(CATALOG, MAX_DOCUMENT_BYTES)
        except Gone:
            hint = f"Name the folder that holds {CATALOG}, above the profiles' folders."
            raise Gone(f"there is no export at {self.location}", hint) from None
        catalog = open_catalog(document, self.key, self._address(CATALOG))
        publishers.require_current(self.home, self.location, self.key, catalog)
        return catalog

    def remember(self) -> None:
        """Keep the key for this location, and never accept an older state from now on."""
        publishers.remember(self.home, self.location, self.key, self.catalog)

    def read(self, path: str, signed: Document) -> bytes:
        """Return a small file, given its path in the export."""
        data = self._read(path, signed.size)
        if hashlib.sha256(data).hexdigest() != signed.sha256:
            raise _mismatch(self._address(path), len(data), signed.size)
        return data

    def large_file(self, name: str) -> LargeFile:
        if name not in self.catalog.files:
            raise Untrusted(f"{self.location} has not signed {name}", "Tell the publisher.")
        return self.catalog.files[name]

    def download(self, name: str, advance: Advance = lambda _: None) -> Path:
        """Return a verified copy of a large file, for the caller to move. Downloads resume."""
        signed = self.large_file(name)
        path = self.home.cache / "downloads" / signed.sha256 / name
        partial = path.with_name("partial")
        with self.home.exclusive(f"downloads/{signed.sha256}", f"downloading {name}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():  # An interrupted run left it, so hash it again.
                path.replace(partial)
            self.complete(name, partial, advance)
            return partial.replace(path)

    def complete(self, name: str, partial: Path, advance: Advance = lambda _: None) -> None:
        """Finish a copy of a large file, whose start `partial` may hold, and verify it."""
        signed = self.large_file(name)
        address = self._address(f"{LARGE_FILES}/{name}")
        if signed.folder_url and not (self.is_local and Path(address).exists()):
            address = signed.folder_url + quote(name)
        received = 0

        def fetch(path: Path) -> None:
            nonlocal received
            if not path.exists() or path.stat().st_size != signed.size:
                self._fetch(address, path, signed.size, advance)
            received = path.stat().st_size

        try:
            complete_download(partial, signed.sha256, fetch)
        except WrongHash:
            raise _mismatch(address, received, signed.size) from None

    def _address(self, path: str) -> str:
        return f"{self.location}/{path if self.is_local else quote(path)}"

    def _read(self, path: str, limit: int) -> bytes:
        with self.home.scratch("export") as folder:
            self._fetch(self._address(path), folder / "file", limit, lambda _: None)
            return (folder / "file").read_bytes()

    def _fetch(self, address: str, path: Path, limit: int, advance: Advance) -> None:
        too_long = Untrusted(f"{address} is longer than {limit:,} bytes", RETRY_HINT)
        if address.startswith("/"):
            if not Path(address).is_file():
                raise Gone(f"{address} is missing", "Copy the whole export, or tell the publisher.")
            if Path(address).stat().st_size > limit:
                raise too_long
            shutil.copyfile(address, path)
            return
        try:
            with about(address):
                self._web.download(address, path, advance, {"Cache-Control": "no-cache"}, limit)
        except TooLarge:
            raise too_long from None
        except Gone as failure:
            raise Gone(failure.message, RETRY_HINT) from None


def _mismatch(address: str, size: int, signed_size: int) -> Untrusted:
    if size < signed_size:
        return Untrusted(f"{address} is cut off, at {size:,} of {signed_size:,} bytes", RETRY_HINT)
    return Untrusted(f"{address} was changed after it was signed", RETRY_HINT)
