"""Unpack an untrusted tar or zip archive."""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Literal, NamedTuple

from zlib_ng import gzip_ng, zlib_ng

from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, about
from sparkwheels.util.paths import escapes, link_escapes, parts_of, passes_link

MAX_BYTES = 32 << 30
MAX_ENTRIES = 1_000_000
MAX_LINK_BYTES = 4096
_BROKEN = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    zlib_ng.error,
    gzip_ng.BadGzipFile,
    lzma.LZMAError,
    EOFError,
)
_CLASHES = (FileExistsError, IsADirectoryError, NotADirectoryError)


class _ArchiveEntry(NamedTuple):
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "special"]
    size: int
    mode: int
    target: str
    open: Callable[[], IO[bytes] | None]


def unpack(
    archive: Path, destination: Path, is_wanted: Callable[[str], bool] = lambda _: True
) -> None:
    """Unpack an archive as `destination`. A single top directory is left out of the paths."""

    def is_kept(entry: _ArchiveEntry) -> bool:
        parts = parts_of(entry.name)  # There may be a top directory, so try both forms.
        return is_wanted("/".join(parts)) or is_wanted("/".join(parts[1:]))

    with files.scratch(destination.parent, "unpack") as scratch, about(archive.name):
        (root := scratch / "tree").mkdir()
        try:
            links = _write_files(filter(is_kept, _entries(archive)), root)
            tops = {*os.listdir(root), *(link.name.partition("/")[0] for link in links)}
            top = tops.pop() if len(tops) == 1 else ""
            top = top if (root / top).is_dir() else ""
            _write_links(links, root, top)
        except _BROKEN:
            raise BadInput("it is not a whole tar or zip archive", "Check its URL.") from None
        except _CLASHES as error:
            raise BadInput(f"two entries clash at {Path(error.filename).name}") from None
        (root / top).rename(destination)


def open_tar(path: Path) -> tarfile.TarFile:
    """Open a tar file, compressed or not. Raise `tarfile.ReadError` at once for a blank file."""
    with path.open("rb") as file:
        if not any(file.read(tarfile.BLOCKSIZE)):
            # tarfile would read all of it, taking the zeros for endless empty LZMA streams.
            raise tarfile.ReadError("it starts with zeros")
    return tarfile.open(path)


def _write_files(entries: Iterator[_ArchiveEntry], root: Path) -> list[_ArchiveEntry]:
    """Write all but the symbolic links, and return those.

    Links are made last, so that no file can be written through one.
    """
    links: list[_ArchiveEntry] = []
    folders: set[str] = set()
    total = 0
    for count, entry in enumerate(entries, 1):
        total += entry.size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            raise BadInput(f"it expands past {MAX_BYTES >> 30} GiB or {MAX_ENTRIES:,} entries")
        if escapes(entry.name) or (entry.kind == "hardlink" and escapes(entry.target)):
            raise _escape_error(entry)
        parts = parts_of(entry.name)
        if ".git" in parts or parts[:1] == ["__MACOSX"]:
            continue
        path = os.path.join(root, *parts)
        folder = path if entry.kind == "folder" else os.path.dirname(path)
        if folder not in folders:
            os.makedirs(folder, exist_ok=True)
            folders.add(folder)
        if entry.kind == "special":
            raise BadInput(f"{entry.name} is a device or a pipe")
        if entry.kind == "symlink":
            links.append(entry._replace(name="/".join(parts)))
        elif entry.kind == "hardlink":
            if not (original := root / entry.target).is_file():
                raise BadInput(f"{entry.name} is a link to a file that it does not hold")
            total += original.stat().st_size
            shutil.copy(original, path)
        elif entry.kind == "file" and (content := entry.open()):
            mode = 0o777 if entry.mode & stat.S_IXUSR else 0o666
            with content, open(path, "wb", opener=partial(os.open, mode=mode)) as file:
                shutil.copyfileobj(content, file, 1 << 20)
    return links


def _write_links(links: list[_ArchiveEntry], root: Path, top: str) -> None:
    for link in links:
        if link_escapes(link.name.removeprefix(top), link.target) or passes_link(root, link.name):
            raise _escape_error(link)
        (root / link.name).symlink_to(link.target)


def _escape_error(entry: _ArchiveEntry) -> BadInput:
    return BadInput(f"{entry.name} reaches outside the tree", "Do not trust this archive.")


def _entries(archive: Path) -> Iterator[_ArchiveEntry]:
    with archive.open("rb") as file:
        magic = file.read(4)
    if magic == b"PK\x03\x04":
        yield from _zip_entries(archive)
    elif magic.startswith(b"\x1f\x8b"):
        # zlib-ng inflates about twice as fast as the zlib that tarfile would use.
        with gzip_ng.open(archive) as stream, tarfile.TarFile(fileobj=stream) as tar:
            yield from _tar_entries(tar)
    else:
        with open_tar(archive) as tar:
            yield from _tar_entries(tar)


def _tar_entries(tar: tarfile.TarFile) -> Iterator[_ArchiveEntry]:
    for item in tar:
        read = partial(tar.extractfile, item)
        entry = _ArchiveEntry(item.name, "file", item.size, item.mode, item.linkname, read)
        if item.isdir():
            yield entry._replace(kind="folder")
        elif item.issym() or item.islnk():
            yield entry._replace(kind="symlink" if item.issym() else "hardlink")
        else:
            yield entry if item.isfile() else entry._replace(kind="special")


def _zip_entries(archive: Path) -> Iterator[_ArchiveEntry]:
    with zipfile.ZipFile(archive) as zipped:
        for item in zipped.infolist():
            name, mode = item.filename.replace("\\", "/"), item.external_attr >> 16
            entry = _ArchiveEntry(
                name, "file", item.file_size, mode, "", partial(zipped.open, item)
            )
            if stat.S_ISLNK(mode):
                with zipped.open(item) as link:
                    target = os.fsdecode(link.read(MAX_LINK_BYTES))
                yield entry._replace(kind="symlink", target=target)
            else:
                yield entry._replace(kind="folder") if name.endswith("/") else entry
