"""Keep each file of our wheels once, and hard-link it wherever a release is installed.

A file's mtime depends on its content alone, so after a patch the cached bytecode of every other
file stays valid.
"""

import base64
import csv
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from sparkwheels.core import wheelfile
from sparkwheels.core.home import Home
from sparkwheels.util import files

EARLIEST = 2**29  # Derived mtimes lie between this and twice this: from 1987 to 2004.


class PooledFile(NamedTuple):
    path: str
    size: int
    modified: int

    @classmethod
    def of(cls, folder: Path, digest: bytes, size: int, mode: int) -> Self:
        return cls(f"{folder}/{digest.hex()}-{mode:o}", size, _mtime_for(digest))

    def is_intact(self) -> bool:
        with suppress(FileNotFoundError):
            status = os.stat(self.path)
            return (status.st_size, status.st_mtime) == (self.size, self.modified)
        return False

    def adopt(self, file: Path) -> None:
        """Make `file`, which has the right content, the pool's copy."""
        os.utime(file, (self.modified, self.modified))
        _link(file, self.path)


def unpack(wheel: Path, directory: Path) -> None:
    """Unpack a finished wheel for a build. It may edit the files, so none is linked to the pool."""
    members = wheelfile.members(wheel)
    wheelfile.extract(members, directory)
    for name, digest, _ in _hashed_files(wheelfile.read_info(members, "RECORD")):
        os.utime(directory / name, (_mtime_for(digest),) * 2)


def share(home: Home, dist_info: Path) -> None:
    """Replace the files of a package that has just been installed with links into the pool."""
    folder = _folder(home, dist_info.name)
    for name, digest, size in _hashed_files((dist_info / "RECORD").read_text(encoding="utf-8")):
        path = dist_info.parent / name
        pooled = PooledFile.of(folder, digest, size, wheelfile.mode_of(path))
        if pooled.is_intact():
            _link(pooled.path, path)
        else:
            pooled.adopt(path)


def _mtime_for(digest: bytes) -> int:
    """Derive an mtime from the content's hash, so that any later write is noticed."""
    return EARLIEST + int.from_bytes(digest) % EARLIEST


def _folder(home: Home, dist_info: str) -> Path:
    """Return the pool of one upstream version, whatever our patches to it."""
    folder = home.cache / "files" / dist_info.partition("+")[0]
    folder.mkdir(parents=True, exist_ok=True)
    folder.touch()  # Pruning goes by the time of last use.
    return folder


def _hashed_files(record: str) -> Iterator[tuple[str, bytes, int]]:
    """Yield the name, hash and size of each file in a RECORD, except metadata and scripts."""
    for name, hash_field, size in csv.reader(record.splitlines()):
        if hash_field and ".dist-info/" not in name and not name.startswith("../"):
            digest = base64.urlsafe_b64decode(hash_field.removeprefix("sha256=") + "=")
            yield name, digest, int(size)


def _link(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination)
    except OSError:  # It is there already, its folder is not, or it is on another disk.
        with files.atomic(Path(destination)) as partial:
            files.link_or_copy(Path(source), partial)
