"""Reads a wheel's metadata and binaries. The result depends on no target, policy or file name."""

import base64
import csv
import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from email.parser import HeaderParser
from pathlib import Path
from tempfile import SpooledTemporaryFile
from zipfile import ZipFile, ZipInfo

from sparkwheels.audit.archive import CHUNK_BYTES, open_wheel, packed_digest
from sparkwheels.audit.binary import MAGICS, Binary, read_binary
from sparkwheels.audit.cache import Cache
from sparkwheels.audit.families import Classifier
from sparkwheels.audit.upstream import Family
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput
from sparkwheels.util.frozen import Frozen

IN_MEMORY_BYTES = 128 << 20  # A larger library goes through a temporary file.
MAX_METADATA_BYTES = 64 << 20


class Contents(Frozen):
    """All that the audit needs to know of a wheel."""

    dist_info: str
    name: str
    version: str
    tags: tuple[str, ...]
    requires: tuple[str, ...]
    torch: str | None  # What it was compiled against, if we built it.
    record_faults: tuple[str, ...]
    binaries: dict[str, Binary]


class HashedMember(Frozen):
    sha256: str
    binary: Binary | None = None


class WheelReader:
    def __init__(self, families: Mapping[str, Family], cache_root: Path | None = None) -> None:
        self._classifier = Classifier(families)
        self._cache = Cache(cache_root, settings=json.dumps(dict(families)))

    def read(self, path: Path) -> Contents:
        if not path.is_file():
            raise BadInput(f"there is no file {path}", "Give the path of a .whl file.")
        digest = files.sha256(path) if self._cache.root else ""
        return self._cache.get(Contents, digest) or self._cache.put(self._read(path), digest)

    def _read(self, path: Path) -> Contents:
        with open_wheel(path) as archive:
            tops = {name.partition("/")[0] for name in archive.namelist()}
            dist_infos = [top for top in tops if top.endswith(".dist-info")]
            if len(dist_infos) != 1:
                raise BadInput(
                    f"{path} is not a wheel: it has {len(dist_infos)} .dist-info directories, "
                    "not one",
                    "Download or build it again.",
                )
            members = {
                info.filename: self._read_member(path, archive, info)
                for info in archive.infolist()
                if not info.is_dir()
            }

            def text(name: str) -> str:
                name = f"{dist_infos[0]}/{name}"
                if name not in members:
                    return ""
                if archive.getinfo(name).file_size > MAX_METADATA_BYTES:
                    raise BadInput(
                        f"{path} is refused: {name} is over {MAX_METADATA_BYTES >> 20} MiB"
                    )
                return files.decode(archive.read(name), errors="replace")

            metadata = HeaderParser().parsestr(text("METADATA"))
            wheel = HeaderParser().parsestr(text("WHEEL"))
            return Contents(
                dist_info=dist_infos[0],
                name=metadata.get("Name", "").strip(),
                version=metadata.get("Version", "").strip(),
                tags=tuple(tag.strip() for tag in wheel.get_all("Tag", [])),
                requires=tuple(metadata.get_all("Requires-Dist", [])),
                torch=_compiled_against(text("sparkwheels.json")),
                record_faults=tuple(
                    _record_faults(text("RECORD"), dist_infos[0], archive, members)
                ),
                binaries={name: m.binary for name, m in sorted(members.items()) if m.binary},
            )

    def _read_member(self, path: Path, archive: ZipFile, info: ZipInfo) -> HashedMember:
        if not self._cache.root or info.file_size < CHUNK_BYTES:
            return self._inflate(archive, info)
        digest = packed_digest(path, info)
        known = self._cache.get(HashedMember, digest)
        return known or self._cache.put(self._inflate(archive, info), digest)

    def _inflate(self, archive: ZipFile, info: ZipInfo) -> HashedMember:
        with archive.open(info) as source, SpooledTemporaryFile(IN_MEMORY_BYTES) as copy:
            digest = hashlib.sha256()
            chunk = source.read(CHUNK_BYTES)
            compiled = chunk.startswith(MAGICS)
            while chunk:
                digest.update(chunk)
                if compiled:
                    copy.write(chunk)
                chunk = source.read(CHUNK_BYTES)
            sha256 = digest.hexdigest()
            if not compiled:
                return HashedMember(sha256=sha256)
            if not (binary := self._cache.get(Binary, sha256)):
                binary = read_binary(copy, self._classifier)
                if not binary.loose:  # Bare cubins are too many to cache, and quick to read.
                    self._cache.put(binary, sha256)
            return HashedMember(sha256=sha256, binary=binary)


def _compiled_against(record: str) -> str | None:
    try:
        version = json.loads(record)["inputs"]["torch"]
    except (ValueError, LookupError, TypeError):
        return None
    return str(version) if version else None


def _record_faults(
    record: str, dist_info: str, archive: ZipFile, members: Mapping[str, HashedMember]
) -> Iterator[str]:
    try:
        rows = {row[0]: [*row[1:], "", ""] for row in csv.reader(io.StringIO(record, None)) if row}
    except csv.Error:
        rows = {}
    if not rows:
        yield "it is missing, or is not a list of files"
        return
    for name in rows:
        if name not in members and not name.endswith("/"):
            yield f"{name} is listed but absent"
    unhashed = {f"{dist_info}/RECORD{suffix}" for suffix in ("", ".jws", ".p7s")}
    for name in sorted(members.keys() - unhashed):
        if name not in rows:
            yield f"{name} is not listed"
            continue
        algorithm, _, listed = rows[name][0].partition("=")
        if algorithm in ("sha384", "sha512"):
            with archive.open(name) as file:
                digest = hashlib.file_digest(file, algorithm).digest()  # type: ignore[call-overload]
        else:
            digest = bytes.fromhex(members[name].sha256)
        if listed.rstrip("=") != base64.urlsafe_b64encode(digest).decode().rstrip("="):
            yield f"{name} has another hash"
        elif rows[name][1] not in ("", str(archive.getinfo(name).file_size)):
            yield f"{name} has another size"
