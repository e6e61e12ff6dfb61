"""Keep a folder of large files whole: say which are missing or damaged, and receive those.

It runs on other hosts through `ScriptCall`, so it needs nothing but the standard library.

A file is described by its size and its hash: a sha256, or the 40 digits of a git blob's id.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

PARTIAL = ".incomplete"  # huggingface_hub's suffix.
CHUNK_BYTES = 1 << 20
GIT_ID_DIGITS = 40


class KnownHashes:
    """Remembers each file's hash until the file changes, because hashing a model takes minutes."""

    def __init__(self, record: str | Path) -> None:
        self._record = Path(record)
        try:
            self._known = json.loads(self._record.read_text())
        except (OSError, ValueError):
            self._known = {}

    def hash_of(self, path: Path, like: str = "") -> str:
        """Return a file's hash, of the same kind as `like`."""
        stamp, digest = self._known.get(str(path), (None, ""))
        if stamp != _stamp(path) or (like and len(digest) != len(like)):
            digest = hash_file(path, like)
            self.remember(path, digest)
        return str(digest)

    def remember(self, path: Path, digest: str) -> None:
        self._known[str(path)] = [_stamp(path), digest]

    def save(self) -> None:
        with contextlib.suppress(OSError):  # In a read-only cache, files are hashed each time.
            self._record.parent.mkdir(parents=True, exist_ok=True)
            self._record.write_text(json.dumps(dict(self._known)))


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def new_hasher(like: str, size: int) -> Any:
    if len(like) == GIT_ID_DIGITS:
        return hashlib.sha1(b"blob %d\0" % size)
    return hashlib.sha256()


def hash_rest(file: IO[bytes], hasher: Any) -> None:
    while chunk := file.read(CHUNK_BYTES):
        hasher.update(chunk)


def hash_file(path: Path, like: str) -> str:
    hasher = new_hasher(like, path.stat().st_size)
    with path.open("rb") as file:
        hash_rest(file, hasher)
    return str(hasher.hexdigest())


def missing(root: str, files: dict[str, tuple[int, str]], record: str) -> dict[str, int]:
    """Return the files that are absent or damaged, each with the bytes of it that have arrived."""
    hashes = KnownHashes(record)

    def is_whole(name: str) -> bool:
        path, (size, digest) = Path(root, name), files[name]
        has_size = path.is_file() and path.stat().st_size == size
        return has_size and hashes.hash_of(path, digest) == digest

    def arrived(name: str) -> int:
        partial = Path(root, name + PARTIAL)
        size = partial.stat().st_size if partial.exists() else 0
        return size if size <= files[name][0] else 0

    with ThreadPoolExecutor() as pool:
        whole = list(pool.map(is_whole, files))
    if any(whole):
        hashes.save()
    return {name: arrived(name) for name, is_there in zip(files, whole) if not is_there}  # noqa: B905


def receive(root: str, files: list[tuple[str, int, str, int]], record: str) -> None:
    """Read the rest of each file from stdin. Each comes as its name, size, hash and offset."""
    hashes = KnownHashes(record)
    for name, size, digest, offset in files:
        path, partial = Path(root, name), Path(root, name + PARTIAL)
        path.parent.mkdir(parents=True, exist_ok=True)
        hasher = new_hasher(digest, size)
        with partial.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.truncate(offset)
            file.seek(0)
            hash_rest(file, hasher)
            while file.tell() < size:
                chunk = sys.stdin.buffer.read(min(CHUNK_BYTES, size - file.tell()))
                if not chunk:
                    sys.exit(f"the copy of {name} was cut short")
                file.write(chunk)
                hasher.update(chunk)
        if hasher.hexdigest() != digest:
            partial.unlink()
            sys.exit(f"{name} arrived damaged")
        partial.replace(path)
        hashes.remember(path, digest)
        hashes.save()


def link(root: str, links: dict[str, str], texts: dict[str, str]) -> None:
    """Make symbolic links, and then write small files, unless they are right already."""
    for name, target in links.items():
        path = Path(root, name)
        if not (path.is_symlink() and os.readlink(path) == target):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(target)
    for name, text in texts.items():
        path = Path(root, name)
        if not (path.exists() and path.read_text() == text):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.write_text(text)
