"""Read wheels, and write new ones from their parts without compressing anything twice."""

import base64
import csv
import hashlib
import io
import re
import stat
import struct
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from packaging.utils import parse_wheel_filename
from zlib_ng import zlib_ng  # It inflates and deflates about twice as fast as zlib.

from sparkwheels.util.errors import Failure
from sparkwheels.util.paths import escapes

CHUNK = 1 << 20
BATCH_BYTES = 512 << 20  # How much is compressed at once, which bounds what waits in memory.
TIMESTAMP = (1980, 1, 1, 0, 0, 0)
LOCAL_HEADER = struct.Struct("<26xHH")


class DamagedArchive(Failure):
    def __init__(self, archive: Path, reason: object) -> None:
        super().__init__(f"{archive} is not a wheel, or is damaged: {reason}")


@dataclass(frozen=True)
class Packed:
    """A member of another archive, still compressed."""

    archive: Path
    info: ZipInfo


Content = Packed | Path | bytes
Members = Mapping[str, Content]


def members(archive: Path) -> dict[str, Content]:
    try:
        with ZipFile(archive) as source:
            infos = [info for info in source.infolist() if not info.is_dir()]
    except BadZipFile as error:
        raise DamagedArchive(archive, error) from error
    for info in infos:
        if info.header_offset < 0:
            raise DamagedArchive(archive, "its directory is wrong")
        if escapes(info.filename):
            raise Failure(f"{archive.name} holds {info.filename!r}, which is outside the wheel")
    return {info.filename: Packed(archive, info) for info in infos}


def tree_members(directory: Path, prefix: str = "") -> dict[str, Content]:
    return {
        prefix + path.relative_to(directory).as_posix(): path
        for path in directory.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def read(content: Content) -> bytes:
    if isinstance(content, Packed):
        return b"".join(_checked(content))
    return content.read_bytes() if isinstance(content, Path) else content


def extract(chosen: Members, directory: Path) -> None:
    for name, content in chosen.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(read(content))
        path.chmod(mode_of(content))


def dist_info(wheel: Members) -> str:
    found = [name for name in wheel if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
    if len(found) != 1:
        raise Failure(f"a wheel needs one .dist-info/METADATA, and this has {len(found)}")
    return found[0].partition("/")[0]


def read_info(wheel: Members, file: str) -> str:
    """Return the text of a file in the wheel's dist-info."""
    return read(wheel[f"{dist_info(wheel)}/{file}"]).decode()


def headers(wheel: Members, file: str = "METADATA") -> Message:
    return HeaderParser().parsestr(read_info(wheel, file))


def tags_of(filename: str) -> list[str]:
    return sorted(map(str, parse_wheel_filename(filename)[3]))


def version_of(filename: str) -> str:
    return str(parse_wheel_filename(filename)[1])


def new_dist_info(
    name: str, version: str, tag: str, summary: str, requires: Iterable[str] = ()
) -> dict[str, Content]:
    """Return the metadata files for a wheel that is made without a build backend."""
    folder = f"{name.replace('-', '_')}-{version}.dist-info"
    metadata = [("Name", name), ("Version", version), ("Summary", summary)]
    metadata += [("Requires-Dist", line) for line in requires]
    text = "Metadata-Version: 2.1\n" + "".join(f"{key}: {value}\n" for key, value in metadata)
    return {f"{folder}/METADATA": text.encode(), f"{folder}/WHEEL": wheel_header([tag])}


def wheel_header(tags: list[str], *, pure: bool | None = None) -> bytes:
    pure = all(tag.endswith("-any") for tag in tags) if pure is None else pure
    head = f"Wheel-Version: 1.0\nGenerator: sparkwheels\nRoot-Is-Purelib: {str(pure).lower()}\n"
    return (head + "".join(f"Tag: {tag}\n" for tag in tags)).encode()


def write(destination: Path, contents: Members, record: str | None = None) -> None:
    """Write an archive whose bytes depend on the members alone, and list them in `record`."""
    names = sorted(contents.keys() - {record}, key=lambda name: (".dist-info/" in name, name))
    listing = io.StringIO()
    rows = csv.writer(listing, lineterminator="\n")
    with ExitStack() as stack:
        file = stack.enter_context(destination.open("wb"))
        archive = stack.enter_context(ZipFile(file, "w"))
        pool = stack.enter_context(ThreadPoolExecutor())
        for batch in _batches(names, contents):
            for info, digest, data in pool.map(_prepare, batch, map(contents.get, batch)):
                _append(archive, file, info, data)
                rows.writerow([info.filename, f"sha256={digest}", info.file_size])
        if record:
            rows.writerow([record, "", ""])
            info, _, data = _prepare(record, listing.getvalue().encode())
            _append(archive, file, info, data)


def mode_of(content: Content) -> int:
    """Return a member's permissions. A wheel records only whether it is executable."""
    if isinstance(content, bytes):
        return 0o644
    mode = content.stat().st_mode if isinstance(content, Path) else content.info.external_attr >> 16
    return 0o755 if mode & stat.S_IXUSR else 0o644


def _batches(names: list[str], contents: Members) -> Iterator[list[str]]:
    """Split the names into groups to prepare together. Copied members need no memory."""
    batch, size = [], 0
    for name in names:
        content = contents[name]
        batch.append(name)
        if isinstance(content, Path):
            size += content.stat().st_size
        elif isinstance(content, bytes):
            size += len(content)
        elif not _is_copied(content):
            size += content.info.file_size
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _is_copied(packed: Packed) -> bool:
    """Say whether a member goes into a new archive as it is, because it is compressed already."""
    return packed.info.compress_size < packed.info.file_size


def _compressed(packed: Packed) -> Iterator[bytes]:
    with packed.archive.open("rb") as file:
        file.seek(packed.info.header_offset)
        file.seek(sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))), io.SEEK_CUR)
        for start in range(0, packed.info.compress_size, CHUNK):
            yield file.read(min(CHUNK, packed.info.compress_size - start))


def _checked(packed: Packed) -> Iterator[bytes]:
    """Yield a member's content, and fail at its end if it does not match its checksum."""
    checksum = 0
    try:
        for chunk in _inflated(packed):
            checksum = zlib_ng.crc32(chunk, checksum)
            yield chunk
    except (zlib_ng.error, struct.error, BadZipFile) as error:
        raise DamagedArchive(packed.archive, error) from None
    if checksum != packed.info.CRC:
        raise DamagedArchive(packed.archive, f"{packed.info.filename} has a wrong checksum")


def _inflated(packed: Packed) -> Iterator[bytes]:
    if packed.info.compress_type == ZIP_DEFLATED:
        # Opening the archive for each member would parse its whole directory each time.
        yield from map(zlib_ng.decompressobj(-zlib_ng.MAX_WBITS).decompress, _compressed(packed))
    elif packed.info.compress_size == packed.info.file_size:
        yield from _compressed(packed)
    else:
        with ZipFile(packed.archive) as archive:
            yield archive.read(packed.info)


def _prepare(name: str, content: Content) -> tuple[ZipInfo, str, Iterator[bytes]]:
    """Return a member's header, RECORD hash and compressed bytes."""
    info = ZipInfo(name, TIMESTAMP)
    info.external_attr = (stat.S_IFREG | mode_of(content)) << 16
    digest = hashlib.sha256()
    if isinstance(content, Packed) and _is_copied(content):
        for chunk in _checked(content):
            digest.update(chunk)
        for field in ("CRC", "file_size", "compress_size", "compress_type"):
            setattr(info, field, getattr(content.info, field))
        data = _compressed(content)
    else:
        plain = read(content)
        digest.update(plain)
        deflated = zlib_ng.compress(plain, wbits=-zlib_ng.MAX_WBITS)
        info.CRC = zlib_ng.crc32(plain)
        info.file_size, info.compress_size = len(plain), len(deflated)
        info.compress_type = ZIP_DEFLATED
        data = iter([deflated])
    return info, base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode(), data


def _append(archive: ZipFile, file: BinaryIO, info: ZipInfo, data: Iterator[bytes]) -> None:
    # zipfile cannot add bytes that are compressed already. It only writes the directory for us.
    info.header_offset = file.tell()
    file.write(info.FileHeader())
    file.writelines(data)
    archive.filelist.append(info)
    archive.start_dir = file.tell()
