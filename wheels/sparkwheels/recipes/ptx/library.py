"""Find and replace the fatbins of a compiled file: an ELF library, or a file of bare fatbins."""

import io
import struct
from collections.abc import Iterator, Mapping

from elftools.elf.elffile import ELFFile

from sparkwheels.core.fatbin import ALIGNMENT, FATBIN_MAGIC, Span, find_fatbins

FATBIN_SECTION = ".nv_fatbin"
# nvcc gives each fatbin a wrapper here, through which the library registers it with CUDA.
WRAPPER_SECTION = ".nvFatBinSegment"
WRAPPER_MAGIC = struct.pack("<I", 0x466243B1)

_ADDRESS = struct.Struct("<Q")
_RELOCATION = struct.Struct("<Q4xIq")  # Where it applies, its symbol, its addend.
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION_PLACE = struct.Struct("<QQQ")  # Address, offset and size, 16 bytes into its header.
_PT_LOAD, _READ_ONLY = 1, 4


class CannotMove(Exception):
    """The library's fatbins must stay where they are. The message says why."""


def fatbins_of(data: bytes) -> list[Span]:
    file = io.BytesIO(data)
    if data.startswith(FATBIN_MAGIC):
        return list(find_fatbins(file, 0, len(data)))
    section = ELFFile(file).get_section_by_name(FATBIN_SECTION)
    if section is None or section["sh_type"] == "SHT_NOBITS":
        return []
    return list(find_fatbins(file, section["sh_offset"], section["sh_offset"] + section["sh_size"]))


def replace_fatbins(data: bytes, replacements: Mapping[Span, bytes]) -> bytes:
    """Return the file with these fatbins replaced, in place if they all fit there."""
    if all(len(new) <= span.end - span.start for span, new in replacements.items()):
        result = bytearray(data)
        for span, new in replacements.items():
            result[span.start : span.end] = new.ljust(span.end - span.start, b"\0")
        return bytes(result)
    section, starts = bytearray(), {}
    for span in fatbins_of(data):
        starts[span.start] = len(section)
        section += replacements.get(span, data[span.start : span.end])
        section += bytes(-len(section) % ALIGNMENT)
    if data.startswith(FATBIN_MAGIC):
        return bytes(section)
    return _move_section(data, bytes(section), starts)


def _move_section(data: bytes, contents: bytes, starts: Mapping[int, int]) -> bytes:
    """Append a new fatbin section, in a segment of its own, and point the wrappers into it.

    `starts` maps each fatbin's old offset in the file to its offset in `contents`.
    """
    elf, result = ELFFile(io.BytesIO(data)), bytearray(data)
    offset, address = _add_segment(elf, result, contents)
    index = elf.get_section_index(FATBIN_SECTION)
    assert index is not None
    old = elf.get_section(index)
    result[old["sh_offset"] : old["sh_offset"] + old["sh_size"]] = bytes(old["sh_size"])
    header = elf["e_shoff"] + index * elf["e_shentsize"]
    _SECTION_PLACE.pack_into(result, header + 16, address, offset, len(contents))

    unreached = set(starts)
    for pointer in _wrapper_pointers(elf, data):
        start = _ADDRESS.unpack_from(data, pointer)[0] - old["sh_addr"] + old["sh_offset"]
        if start in starts:
            _ADDRESS.pack_into(result, pointer, address + starts[start])
            unreached.discard(start)
    if unreached:
        raise CannotMove("not every fatbin is reached through one of nvcc's wrappers")
    return bytes(result)


def _add_segment(elf: ELFFile, file: bytearray, contents: bytes) -> tuple[int, int]:
    """Append `contents` as a read-only segment. Return its offset and its address.

    The table of segments cannot grow, so this takes the row of a note, which no loader needs.
    """
    segments = [segment.header for segment in elf.iter_segments()]
    notes = [row for row, segment in enumerate(segments) if segment["p_type"] == "PT_NOTE"]
    loads = [segment for segment in segments if segment["p_type"] == "PT_LOAD"]
    if not notes or not loads:
        raise CannotMove("its program header table has no row to spare")
    page = max(load["p_align"] for load in loads)
    end = max(load["p_vaddr"] + load["p_memsz"] for load in loads)
    offset, address = len(file) + -len(file) % page, end + -end % page
    file += bytes(offset - len(file)) + contents

    # Loadable segments must be listed by ascending address, so the new row goes last.
    size = len(contents)
    row = _SEGMENT.pack(_PT_LOAD, _READ_ONLY, offset, address, address, size, size, page)
    note = elf["e_phoff"] + notes[-1] * _SEGMENT.size
    table_end = elf["e_phoff"] + len(segments) * _SEGMENT.size
    file[note:table_end] = file[note + _SEGMENT.size : table_end] + row
    return offset, address


def _wrapper_pointers(elf: ELFFile, data: bytes) -> Iterator[int]:
    """Yield the offsets in the file at which the wrappers' fatbin addresses are stored.

    An address is in its relocation's addend if it has one, and otherwise in the wrapper itself.
    """
    addends = {}
    for table in elf.iter_sections("SHT_RELA"):
        for row, (target, symbol, _) in enumerate(_RELOCATION.iter_unpack(table.data())):
            if not symbol:
                addends[target] = table["sh_offset"] + row * _RELOCATION.size + 16
    if wrappers := elf.get_section_by_name(WRAPPER_SECTION):
        for position in range(0, wrappers["sh_size"], ALIGNMENT):
            start = wrappers["sh_offset"] + position
            if data.startswith(WRAPPER_MAGIC, start):
                yield addends.get(wrappers["sh_addr"] + position + 8, start + 8)
