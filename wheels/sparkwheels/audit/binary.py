"""Reads one compiled file: its CPU, what it needs of the system, and its device code."""

import os
import struct
from collections.abc import Iterable
from typing import IO

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from sparkwheels.audit import device
from sparkwheels.audit.device import DeviceImage, Fatbin
from sparkwheels.audit.families import NO_FAMILIES, Classifier
from sparkwheels.core.fatbin import FATBIN_MAGIC, MAX_IMAGE_BYTES, Unreadable
from sparkwheels.util.frozen import Frozen

MAGICS = (b"\x7fELF", FATBIN_MAGIC)
_CUDA_MACHINE = (190).to_bytes(2, "little")
_WEAK = 2


class Binary(Frozen):
    loose: bool = False  # A cubin or fatbin in a file of its own, not in a library.
    cpu: str | None = None
    symbol_versions: tuple[str, ...] = ()  # Such as "GLIBC_2.34".
    needed: tuple[str, ...] = ()  # The shared libraries that it links to.
    soname: str | None = None
    fatbins: tuple[Fatbin, ...] = ()  # Those with kernels.
    unreadable: str | None = None  # The reason, if it is damaged.

    def images(self) -> list[DeviceImage]:
        return [image for fatbin in self.fatbins for image in fatbin]


def read_binary(file: IO[bytes], classifier: Classifier = NO_FAMILIES) -> Binary:
    """Read a file that starts with one of MAGICS."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(20)
    try:
        if head.startswith(FATBIN_MAGIC):
            fatbins = device.read_fatbins(file, 0, size, classifier)
            return Binary(loose=True, fatbins=_with_kernels(fatbins))
        if head[18:] != _CUDA_MACHINE:
            return _read_library(file, classifier)
        if size > MAX_IMAGE_BYTES:
            raise Unreadable(f"it is larger than {MAX_IMAGE_BYTES >> 30} GiB")
        cubin = device.read_cubin(head + file.read(), classifier)
        return Binary(loose=True, fatbins=_with_kernels([(cubin,)]))
    except Unreadable as error:
        return Binary(unreadable=str(error))
    except (ELFError, struct.error, ValueError, LookupError, OverflowError):
        return Binary(unreadable="it is cut short, or its headers are damaged")


def _read_library(file: IO[bytes], classifier: Classifier) -> Binary:
    elf = ELFFile(file)
    if elf["e_machine"] == "EM_AMDGPU":
        return Binary()
    versions: set[str] = set()
    needed: list[str] = []
    soname = None
    fatbins: list[Fatbin] = []
    for section in elf.iter_sections():
        if isinstance(section, GNUVerNeedSection):
            for _, needs in section.iter_versions():
                versions.update(need.name for need in needs if not need["vna_flags"] & _WEAK)
        elif isinstance(section, DynamicSection):
            needed += (vars(tag)["needed"] for tag in section.iter_tags("DT_NEEDED"))
            soname = next((vars(tag)["soname"] for tag in section.iter_tags("DT_SONAME")), None)
        elif section.name == ".nv_fatbin" and section["sh_type"] != "SHT_NOBITS":
            start = section["sh_offset"]
            fatbins += device.read_fatbins(file, start, start + section["sh_size"], classifier)
    return Binary(
        cpu=str(elf["e_machine"]).removeprefix("EM_").lower(),
        symbol_versions=tuple(sorted(versions)),
        needed=tuple(needed),
        soname=soname,
        fatbins=_with_kernels(fatbins),
    )


def _with_kernels(fatbins: Iterable[Fatbin]) -> tuple[Fatbin, ...]:
    return tuple(fatbin for fatbin in fatbins if any(image.kernels for image in fatbin))
