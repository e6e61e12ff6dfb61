"""Reads device code: fatbins, and the cubins and PTX in them, one image in memory at a time.

cuobjdump needs a gigabyte for vLLM's largest library, and a process for each loose cubin. The
tests hold this reader to what it prints.
"""

import re
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from sparkwheels.audit.families import Classifier, KernelKind
from sparkwheels.core.fatbin import LTO_IR, FatbinEntry, Unreadable, find_fatbins, read_entries
from sparkwheels.core.platforms import Arch
from sparkwheels.util.frozen import Frozen

_SECTION = struct.Struct("<II16xQQI20x")
_SYMBOL = struct.Struct("<IBBH16x")
_SYMBOL_TABLE, _NOTE, _CUDA_COMPAT = 2, 7, 0x70000086  # Types of section.
_FUNCTION, _IS_KERNEL = 2, 0x10

# Any file that includes CUB gets this empty kernel, so it is not counted.
_PLACEHOLDER = re.compile(r"_ZN3cub\w*11EmptyKernelIvEEvv$")


class DeviceImage(Frozen):
    """The kernels of one source file, for one architecture."""

    arch: Arch
    ptx: tuple[int, int] | None = None  # The PTX version; None for machine code.
    cuda: int | None = None  # CUDA's major version. Only cubins of CUDA 13 or later record it.
    kernels: int
    families: tuple[tuple[KernelKind, int], ...] = ()

    @property
    def name(self) -> str:
        return self.arch.sm.replace("sm_", "compute_") if self.ptx else self.arch.sm


Fatbin = tuple[DeviceImage, ...]
"""Images of the same kernels, of which the driver loads one."""


class _Section(NamedTuple):
    name: int
    type: int
    offset: int
    size: int
    link: int


def read_fatbins(file: IO[bytes], start: int, end: int, classifier: Classifier) -> Iterator[Fatbin]:
    """Yield the images of each fatbin that lies between two offsets."""
    for span in find_fatbins(file, start, end):
        # LTO IR is for linkers; the driver ignores it.
        entries = (entry for entry in read_entries(file, span) if entry.header.kind != LTO_IR)
        yield tuple(_read_entry(entry, classifier) for entry in entries)


def _read_entry(entry: FatbinEntry, classifier: Classifier) -> DeviceImage:
    read = _read_ptx if entry.ptx_version else read_cubin
    return read(entry.image(), classifier, entry.arch)


def read_cubin(data: bytes, classifier: Classifier, arch: Arch | None = None) -> DeviceImage:
    """Count a cubin's kernels. `arch` is what the fatbin around it says, if there is one."""
    (table,) = struct.unpack_from("<Q", data, 40)
    count, names = struct.unpack_from("<2H", data, 60)
    if count == 0 or names == 0xFFFF:  # Very large files keep these in their first section.
        first = _Section(*_SECTION.unpack_from(data, table))
        count, names = count or first.size, first.link if names == 0xFFFF else names
    rows = data[table : table + count * _SECTION.size]
    if len(rows) < count * _SECTION.size:
        raise Unreadable("a cubin is cut short")
    sections = [_Section(*row) for row in _SECTION.iter_unpack(rows)]

    def text(section: int, index: int) -> str:
        start = sections[section].offset + index
        return data[start : data.index(b"\0", start)].decode(errors="replace")

    def body(section: _Section) -> bytes:
        return data[section.offset : section.offset + section.size]

    symbols = [
        text(section.link, name)
        for section in sections
        if section.type == _SYMBOL_TABLE
        for name, info, other, defined_in in _SYMBOL.iter_unpack(body(section))
        if other & _IS_KERNEL and info & 0xF == _FUNCTION and defined_in
    ]
    # Read only notes and attributes, which skips the many sections that each kernel has.
    notes = {text(names, s.name): body(s) for s in sections if s.type in (_NOTE, _CUDA_COMPAT)}
    info = notes.get(".note.nv.cuinfo")
    return _image(
        arch or _cubin_arch(data, notes.get(".nv.compat", b"")),
        symbols,
        classifier,
        cuda=struct.unpack_from("<I", info, 28)[0] // 10 if info else None,
    )


def _cubin_arch(data: bytes, attributes: bytes) -> Arch:
    """Read a bare cubin's arch. It records no `f` suffix; such code loads as plain code does."""
    (flags,) = struct.unpack_from("<I", data, 48)
    sm, exact = (flags >> 8 & 0xFF, flags & 0x8) if data[8] >= 8 else (flags & 0xFF, flags & 0x800)
    position = 0
    while position < len(attributes):  # CUDA 13 moved the `a` from the flags to attribute 9.
        form, attribute, value = struct.unpack_from("<BBH", attributes, position)
        exact |= attribute == 9 and value
        position += 4 + (value if form == 4 else 0)
    return Arch(sm // 10, sm % 10, "a" if exact else "")


def _read_ptx(data: bytes, classifier: Classifier, arch: Arch) -> DeviceImage:
    if not (version := re.search(rb"\.version\s+(\d+)\.(\d+)", data)):
        raise Unreadable("some PTX has no .version")
    symbols = {name.decode() for name in re.findall(rb"\.entry\s+([\w$%]+)", data)}
    return _image(arch, list(symbols), classifier, ptx=(int(version[1]), int(version[2])))


def _image(
    arch: Arch,
    symbols: Sequence[str],
    classifier: Classifier,
    ptx: tuple[int, int] | None = None,
    cuda: int | None = None,
) -> DeviceImage:
    kernels = [symbol for symbol in symbols if not _PLACEHOLDER.match(symbol)]
    families = tuple(sorted(Counter(filter(None, map(classifier.classify, kernels))).items()))
    return DeviceImage(arch=arch, ptx=ptx, cuda=cuda, kernels=len(kernels), families=families)
