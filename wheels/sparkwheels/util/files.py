"""Read text however it was saved, and write files so that a crash leaves the old version."""

import fcntl
import hashlib
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import webencodings

from sparkwheels.util.errors import BadInput

MAX_TEXT_BYTES = 8 << 20
SCRATCH_PREFIX = "scratch-"
# Only hashes of files this large are remembered. Hashing one outlasts a tick of the file system's
# clock, so a later write always changes its ctime.
LARGE_FILE_BYTES = 64 << 20

_known_hashes: dict[tuple[int, ...], str] = {}


def sha256(path: Path) -> str:
    """Return a file's hash. A run reads a large file only once, unless it changes."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        version = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
        digest = _known_hashes.get(version) or hashlib.file_digest(file, "sha256").hexdigest()
    if status.st_size >= LARGE_FILE_BYTES:
        _known_hashes[version] = digest
    return digest


def decode(data: bytes, errors: str = "strict") -> str:
    """Turn bytes into text: UTF-8, unless a byte order mark says otherwise."""
    return webencodings.decode(data, webencodings.UTF8, errors)[0]


def read_text(path: Path) -> str:
    """Read a small text file in UTF-8 or UTF-16, with or without a BOM, with any line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    if len(data) > MAX_TEXT_BYTES:
        raise BadInput(f"{path} is larger than {MAX_TEXT_BYTES >> 20} MiB", "Is it the right file?")
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}: line {line} is not UTF-8", "Save the file as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def remove(path: Path) -> None:
    """Delete a file, link or tree, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def discard(tree: Path) -> None:
    """Rename a directory out of the way, and delete it in the background."""
    aside = tree.rename(tree.with_name(f"{tree.name}-{os.urandom(6).hex()}.discarded"))
    threading.Thread(target=shutil.rmtree, args=(aside, True), daemon=False).start()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield an unused name for a file or directory, which becomes `path` only on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    with _working_in(path.parent):
        try:
            yield partial
            partial.replace(path)
        finally:
            remove(partial)


@contextmanager
def scratch(parent: Path, purpose: str) -> Iterator[Path]:
    """Yield an empty folder under `parent`, and delete it afterwards."""
    folder = parent / f"{SCRATCH_PREFIX}{purpose}-{os.urandom(6).hex()}"
    parent.mkdir(parents=True, exist_ok=True)
    with _working_in(parent):
        folder.mkdir(0o700)
        try:
            yield folder
        finally:
            remove(folder)


def abandoned(folder: Path) -> list[Path]:
    """Return what killed runs left in `folder`, or nothing while a run is working in it."""
    found = [*folder.glob(".*.partial"), *folder.glob(f"{SCRATCH_PREFIX}*")]
    with _try_lock(folder, fcntl.LOCK_EX) as is_idle:
        return found if is_idle else []


def _working_in(folder: Path) -> AbstractContextManager[bool]:
    """Hold a shared lock on a folder, so that `abandoned` leaves its temporary files alone."""
    return _try_lock(folder, fcntl.LOCK_SH)


@contextmanager
def _try_lock(folder: Path, mode: int) -> Iterator[bool]:
    with ExitStack() as stack:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            locked = True
        except OSError:
            locked = False
        yield locked


def write_text(path: Path, text: str) -> None:
    """Replace a file all at once. A link is replaced, not followed: a build may have made it."""
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_secret(path: Path, text: str) -> None:
    """Replace a file all at once, with one that only its owner can ever read."""
    with atomic(path) as partial:
        partial.touch(0o600)
        partial.write_text(text, encoding="utf-8")


def save(path: Path, content: str | bytes) -> None:
    """Write one of the user's own files all at once, through any link, and keep its mode."""
    data = content.encode() if isinstance(content, str) else content
    if path.exists() and not path.is_file():  # Never replace a device, such as /dev/stdout.
        path.write_bytes(data)
        return
    target = path.resolve()
    with atomic(target) as partial, partial.open("wb") as file:
        if target.exists():
            shutil.copymode(target, partial)
        file.write(data)


def link_or_copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy(source, destination)
