"""Add a release to an export's directory.

Each file is renamed into place before anything refers to it, and the catalog comes last. So a
reader, or a run that was killed, sees one whole state or the next.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from sparkwheels.exports.catalog import (
    CATALOG,
    LARGE_FILES,
    Catalog,
    Document,
    LargeFile,
    open_catalog,
)
from sparkwheels.exports.errors import Untrusted
from sparkwheels.exports.signing import KEY_VARIABLE, Signer
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, Failure

RESERVED_NAMES = (CATALOG, LARGE_FILES, "index.html")


class ExportWriter:
    def __init__(self, root: Path, signer: Signer, files_url: str | None) -> None:
        """A `files_url` of None keeps the export's own. Use `writing`, which takes the lock."""
        self.root, self.signer = root, signer
        self.written: dict[str, int] = {}  # The size of each file that this run has written.
        self.old = self._open()
        self.files_url = self.old.files_url if files_url is None else files_url
        self.files = dict(self.old.files)
        self._signed_at = (root / CATALOG).stat().st_mtime_ns
        # A new URL applies only to files that are still in files/. The rest were uploaded already.
        for name, file in self.old.files.items():
            if file.folder_url != self.files_url and (root / LARGE_FILES / name).exists():
                self.files[name] = file.model_copy(update={"folder_url": self.files_url})

    def holds(self, name: str) -> bool:
        """Whether the export has this large file, intact or else uploaded elsewhere."""
        file, path = self.files.get(name), self.root / LARGE_FILES / name
        if file is None or not path.exists():
            return bool(file and file.folder_url)
        status = path.stat()
        is_untouched = status.st_mtime_ns <= self._signed_at
        return status.st_size == file.size and (is_untouched or files.sha256(path) == file.sha256)

    def require_no_other(self, name: str, sha256: str) -> None:
        if name in self.files and self.files[name].sha256 != sha256:
            raise Failure(
                f"{self.root} already has {name}, with other content",
                "Readers may rely on that file. Take it with [[caches]], or export elsewhere.",
            )

    def add_large(self, name: str, sha256: str, source: Path, *, executable: bool = False) -> None:
        """Copy a file into the flat folder."""
        self.require_no_other(name, sha256)
        path = self.root / LARGE_FILES / name
        if not path.exists() or files.sha256(path) != sha256:  # A killed run may have left it.
            with files.atomic(path) as partial:
                shutil.copyfile(source, partial)
                if files.sha256(partial) != sha256:
                    raise Failure(f"{source} is damaged", "Run wheels.all, which replaces it.")
                _sync(partial)
            self.written[f"{LARGE_FILES}/{name}"] = path.stat().st_size
        size = path.stat().st_size
        self.files[name] = LargeFile(
            sha256=sha256, size=size, folder_url=self.files_url, executable=executable
        )

    def write(self, name: str, content: str | bytes, *, durable: bool = False) -> Document:
        """Write a small file, unless it has this content already."""
        path = self.root / name
        data = content.encode() if isinstance(content, str) else content
        if not path.is_file() or path.read_bytes() != data:
            with files.atomic(path) as partial:
                partial.write_bytes(data)
                if durable:
                    _sync(partial)
            self.written[name] = len(data)
        return Document(sha256=hashlib.sha256(data).hexdigest(), size=len(data))

    def read(self, name: str, signed: Document) -> bytes | None:
        """Return a file that an earlier run has signed, or None if it is missing or changed."""
        path = self.root / name
        is_intact = path.is_file() and files.sha256(path) == signed.sha256
        return path.read_bytes() if is_intact else None

    def commit(self, catalog: Catalog) -> None:
        """Sign and write the catalog, if it has changed."""
        # Ignore a change of `files_url` alone, since CI gives a new one on every run.
        if catalog.model_copy(update={"files_url": self.old.files_url}) != self.old:
            serial = max(self.old.serial + 1, time.time_ns() // 10**6)
            self._sign(catalog.model_copy(update={"serial": serial}))

    def _sign(self, catalog: Catalog) -> None:
        content = catalog.model_dump_json().encode()
        self.write(CATALOG, self.signer.sign(content + b"\n"), durable=True)

    def _open(self) -> Catalog:
        path = self.root / CATALOG
        if not path.exists():
            if taken := sorted(filter(_would_overwrite, self.root.glob("[!.]*"))):
                raise BadInput(
                    f"{self.root} is not an export, and its {taken[0].name} could be overwritten",
                    "Name a new or empty directory.",
                )
            self._sign(Catalog(id=os.urandom(16).hex()))
        try:
            return open_catalog(path.read_bytes(), self.signer.public_key, str(path))
        except Untrusted as failure:
            failure.hint = f"Set {KEY_VARIABLE} to the key that made it, or name a new directory."
            raise


@contextmanager
def writing(root: Path, signer: Signer, files_url: str | None) -> Iterator[ExportWriter]:
    """Yield the writer of an export, which is made if need be. One run writes at a time."""
    if root.exists() and not root.is_dir():
        raise BadInput(f"{root} is not a directory", "Name the export's directory.")
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"):
        for leftover in files.abandoned(root / LARGE_FILES):
            files.remove(leftover)
        yield ExportWriter(root, signer, files_url)


def _would_overwrite(entry: Path) -> bool:
    """Whether an export could write to this entry of its directory."""
    return entry.name in RESERVED_NAMES or (entry / "index.html").exists()


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
