"""The vault's downloads. Each is read-only, and stored as SHA256/FILENAME."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sparkindex import disk
from sparkwheels.core.home import Home
from sparkwheels.core.pins import PackageFile, UrlPin
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput
from sparkwheels.util.frozen import fingerprint

READ_ONLY = 0o444
MAX_NAME_LENGTH = 200


class WrongHash(BadInput):
    """A finished download is not the file that was pinned."""


def complete_download(partial: Path, expected: str | None, fetch: Callable[[Path], object]) -> str:
    """Have `fetch` finish a file that may be half there already, and return its verified hash."""
    if not expected:  # Without a hash, a resumed download could not be verified.
        partial.unlink(missing_ok=True)
    resumed = partial.exists()
    fetch(partial)
    actual = files.sha256(partial)
    if not expected or actual == expected:
        return actual
    partial.unlink()
    if resumed:  # The part from the earlier run may be damaged, so start again.
        return complete_download(partial, expected, fetch)
    raise WrongHash(
        f"wrong sha256: expected {expected}, got {actual}",
        "If you trust the new file, correct the hash or run pins.update.",
    )


def filename(source: PackageFile | UrlPin) -> str:
    return source.filename if isinstance(source, PackageFile) else url_filename(source.url)


def url_filename(url: str) -> str:
    name = unquote(urlsplit(url).path.rstrip("/").rpartition("/")[2])
    return re.sub(r"[^A-Za-z0-9._+!-]", "_", name)[-MAX_NAME_LENGTH:].lstrip("._+!-") or "download"


@dataclass(frozen=True)
class Downloads:
    root: Path
    partial: Path
    home: Home

    def path(self, source: PackageFile | UrlPin) -> Path:
        return self.root / source.sha256 / filename(source)

    def has(self, source: PackageFile | UrlPin) -> bool:
        """Say whether the vault has an intact copy. A file that was written to is hashed again."""
        return disk.is_intact(self.path(source), source.sha256)

    def verify(self, source: PackageFile | UrlPin) -> bool:
        """Hash a file. A damaged one counts as missing, but stays until a good copy replaces it."""
        return disk.is_intact(self.path(source), source.sha256, rehash=True)

    def keep(self, name: str, expected: str | None, complete: Callable[[Path], object]) -> str:
        """Have `complete` finish a partial file, then verify and store it. Return its hash."""
        key = expected or fingerprint(name)
        with self.home.exclusive(f"vault/{key}", f"downloading {name}"):
            if expected and disk.is_intact(self.root / expected / name, expected, rehash=True):
                return expected
            self.partial.mkdir(parents=True, exist_ok=True)
            partial = self.partial / key
            actual = complete_download(partial, expected, complete)
            (self.root / actual).mkdir(parents=True, exist_ok=True)
            partial.chmod(READ_ONLY)
            os.utime(partial, (disk.INTACT_MTIME, disk.INTACT_MTIME))
            partial.replace(self.root / actual / name)
            return actual
