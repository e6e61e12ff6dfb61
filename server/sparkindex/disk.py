"""Files on disk: writing them so that a crash loses nothing, and noticing when they change."""

import errno
import hashlib
import os
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Once a file is hashed, it gets one of these mtimes, so that any later write is noticed.
INTACT_MTIME = 1_600_000_000
DAMAGED_MTIME = 1_500_000_000


class Incoming:
    """A file being received, hashed on its way to the disk."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self.size = 0
        self._file = file
        self._hash = hashlib.sha256()

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def move_to(self, destination: Path, mtime_ns: int = INTACT_MTIME * 10**9) -> None:
        self.sync()
        os.utime(self.path, ns=(mtime_ns, mtime_ns))
        make_directory(destination.parent)
        self.path.replace(destination)
        _sync_directory(destination.parent)


def is_intact(path: Path, sha256: str, size: int | None = None, *, rehash: bool = False) -> bool:
    """Whether a file has this hash. It is read only if it changed since it was last hashed."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if size is not None and status.st_size != size:
                return False
            if not rehash and status.st_mtime in (INTACT_MTIME, DAMAGED_MTIME):
                return status.st_mtime == INTACT_MTIME
            intact = _matches(file, sha256)
            mtime = INTACT_MTIME if intact else DAMAGED_MTIME
            with suppress(OSError):  # In a store that we cannot write, it is hashed each time.
                os.utime(file.fileno(), (mtime, mtime))
            return intact
    except FileNotFoundError:
        return False


def make_directory(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        _sync_directory(path.parent)


def _matches(file: BufferedReader, sha256: str) -> bool:
    try:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    except OSError as error:
        if error.errno != errno.EIO:  # Only a bad sector counts as damage to the file.
            raise
        return False


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
