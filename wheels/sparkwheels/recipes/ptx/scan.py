"""Find the fatbins of a wheel that would reach a GPU only as PTX. Nothing is decompressed."""

import hashlib
import io
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from zipfile import ZipFile

from elftools.common.exceptions import ELFError

from sparkwheels.audit.binary import MAGICS
from sparkwheels.audit.device import DeviceImage
from sparkwheels.audit.rules import choose
from sparkwheels.core.fatbin import LTO_IR, FatbinEntry, PtxVersion, Span, Unreadable, read_entries
from sparkwheels.core.platforms import Arch
from sparkwheels.recipes.ptx.library import fatbins_of
from sparkwheels.util.frozen import Frozen

ANY_DRIVER = 0  # Which image a driver picks does not depend on its version.


class PtxFatbin(Frozen):
    """A fatbin to rewrite. Its entries are given by their positions in it."""

    library: str
    span: Span
    ptx_for: tuple[tuple[Arch, int], ...]  # Each GPU that gets only PTX, and from which entry.
    kept: tuple[int, ...]  # The entries that stay as they are.
    sha256: str  # Of the PTX entries.
    ptx_bytes: int


def compiled_files(wheel: Path, names: Iterable[str]) -> list[str]:
    """Return those of the wheel's members that could hold device code."""
    with ZipFile(wheel) as archive:
        return [name for name in sorted(names) if _is_compiled(archive, name)]


def newest_ptx(wheel: Path) -> PtxVersion:
    """Return the newest version of any PTX in a wheel, or (0, 0) if it has none."""
    newest = (0, 0)
    with ZipFile(wheel) as archive:
        for name in compiled_files(wheel, archive.namelist()):
            for entries in _read_fatbins(archive.read(name)).values():
                newest = max([newest, *(e.ptx_version for e in entries if e.ptx_version)])
    return newest


def find_ptx_fatbins(
    library: str, data: bytes, gpus: Sequence[Arch], loadable: PtxVersion
) -> Iterator[PtxFatbin]:
    """Yield the fatbins from which one of the GPUs would get PTX that is newer than `loadable`."""
    for span, entries in _read_fatbins(data).items():
        chosen = {gpu: row for gpu in gpus if (row := _chosen_row(entries, gpu)) is not None}
        ptx_for = {
            gpu: row for gpu, row in chosen.items() if (entries[row].ptx_version or ()) > loadable
        }
        if not ptx_for:
            continue
        # Drop the images for other GPUs, to make room for the new ones.
        kept = {row for row in chosen.values() if row not in ptx_for.values()}
        kept |= {row for row, entry in enumerate(entries) if entry.header.kind == LTO_IR}
        ptx = [entries[row] for row in ptx_for.values()]
        yield PtxFatbin(
            library=library,
            span=span,
            ptx_for=tuple(ptx_for.items()),
            kept=tuple(sorted(kept)),
            sha256=hashlib.sha256(b"".join(map(bytes, ptx))).hexdigest(),
            ptx_bytes=max(entry.header.unpacked_size or len(entry.payload) for entry in ptx),
        )


def _is_compiled(archive: ZipFile, name: str) -> bool:
    with archive.open(name) as member:
        return member.read(4) in MAGICS


def _read_fatbins(data: bytes) -> dict[Span, list[FatbinEntry]]:
    try:
        return {span: list(read_entries(io.BytesIO(data), span)) for span in fatbins_of(data)}
    except (Unreadable, ELFError, struct.error):
        return {}  # The file stays as it is, and the audit reports it.


def _chosen_row(entries: Sequence[FatbinEntry], gpu: Arch) -> int | None:
    """Return the position of the entry that a driver would load on this GPU, if there is one."""
    rows: dict[DeviceImage, int] = {}
    for row, entry in enumerate(entries):
        if entry.header.kind != LTO_IR:
            rows.setdefault(DeviceImage(arch=entry.arch, ptx=entry.ptx_version, kernels=0), row)
    if not rows:
        return None
    choice = choose(tuple(rows), gpu, ANY_DRIVER)
    return None if choice.verdict == "unloadable" else rows[choice.image]
