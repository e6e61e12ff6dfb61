"""Rewrite the libraries of a published wheel, so that none of their kernels is lost to PTX.

Each fatbin's new images are a kept part, whose key is its PTX and the version of ptxas. So all
profiles share them. The finished libraries are kept too, so a Python patch starts no tool.
"""

import io
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from sparkwheels.core import wheelfile
from sparkwheels.core.fatbin import FatbinEntry, pack_fatbin, read_entries
from sparkwheels.core.wheelfile import Members
from sparkwheels.engines import StepFailed
from sparkwheels.recipes.base import Part
from sparkwheels.recipes.context import BuildContext
from sparkwheels.recipes.ptx import CUDA_AHEAD_OF_PTX, PtxMode, tools
from sparkwheels.recipes.ptx.library import CannotMove, fatbins_of, replace_fatbins
from sparkwheels.recipes.ptx.scan import PtxFatbin, compiled_files, find_ptx_fatbins
from sparkwheels.recipes.ptx.tools import FATBINARY, PTXAS, CommandList
from sparkwheels.util import files
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import fingerprint

REVISION = 1  # Raise it, and the recipes' own, when the same PTX would give another result.
# Estimates of what ptxas needs, until a host has measured its own.
BASE_MEMORY, MEMORY_PER_PTX_BYTE = 100 << 20, 40
SECONDS_PER_PTX_BYTE = {"jit": 0.15e-6, "native": 4e-6}
COMPRESSING_THREADS = 4  # Each holds about 100 MB, outside the budget.

_LISTING = TypeAdapter(list[PtxFatbin])


class PtxRewriter:
    """Applies `ptx = "jit"` or `"native"` to one wheel, within one build."""

    def __init__(self, context: BuildContext, mode: PtxMode, wheel: Path) -> None:
        self.context, self.mode, self.wheel = context, mode, wheel
        self.ptxas = tools.ptxas_version(context)
        self.ptx_version = (self.ptxas.major - CUDA_AHEAD_OF_PTX, self.ptxas.minor)
        self.originals = context.root / "inputs/ptx"

    def rewrite(self, names: Iterable[str]) -> tuple[Members, list[str]]:
        libraries = compiled_files(self.wheel, names)
        identity = [REVISION, self.mode, str(self.ptxas), files.sha256(self.wheel), libraries]
        changed = self.context.archive("ptx-libraries", identity, partial(self._build, libraries))
        return changed, [self._note(changed)] if changed else []

    def parts(self, names: Iterable[str]) -> list[Part]:
        distinct = {self._kept(fatbin): fatbin for fatbin in self._list_fatbins(sorted(names))}
        return [
            Part(_name(fatbin), kept, [self._cost(fatbin)], partial(self._convert, [fatbin]))
            for kept, fatbin in distinct.items()
        ]

    def _build(self, libraries: Sequence[str]) -> Members:
        fatbins = self._list_fatbins(libraries)
        if not fatbins:
            return {}
        distinct = {self._kept(fatbin): fatbin for fatbin in fatbins}
        if missing := [fatbin for kept, fatbin in distinct.items() if not kept.exists()]:
            self._convert(missing, self.context)
        changed = {
            library: self._assemble(library, [f for f in fatbins if f.library == library])
            for library in sorted({fatbin.library for fatbin in fatbins})
        }
        tools.check_with_cuobjdump(self.context, changed)
        return changed

    def _list_fatbins(self, names: Sequence[str]) -> list[PtxFatbin]:
        """Return the fatbins to rewrite, largest first, and unpack the libraries that hold them."""
        listing = self.originals / f"{fingerprint(names)[:16]}.json"
        if not listing.exists():
            members, fatbins = wheelfile.members(self.wheel), []
            loadable = self.ptx_version if self.mode == "jit" else (0, 0)
            for name in compiled_files(self.wheel, names):
                data = wheelfile.read(members[name])
                if found := list(find_ptx_fatbins(name, data, self.context.archs, loadable)):
                    wheelfile.extract({name: members[name]}, self.originals)
                    fatbins += found
            fatbins.sort(key=lambda fatbin: -fatbin.ptx_bytes)
            files.write_text(listing, _LISTING.dump_json(fatbins).decode())
        return _LISTING.validate_json(listing.read_bytes())

    def _kept(self, fatbin: PtxFatbin) -> Path:
        gpus = [gpu.sm for gpu, _ in fatbin.ptx_for]
        identity = [REVISION, self.mode, str(self.ptxas), fatbin.sha256, gpus]
        return self.context.portable_part("ptx", identity)

    def _cost(self, fatbin: PtxFatbin) -> tuple[int, float]:
        size = fatbin.ptx_bytes
        return BASE_MEMORY + MEMORY_PER_PTX_BYTE * size, SECONDS_PER_PTX_BYTE[self.mode] * size

    def _convert(self, fatbins: Sequence[PtxFatbin], context: BuildContext) -> None:
        """Make and keep the fatbins' new images. Under Ray, `context` is the task's own."""
        (context.root / tools.FOLDER).mkdir(parents=True, exist_ok=True)
        prepare = self._prepare_lowering if self.mode == "jit" else self._prepare_compiling
        with ThreadPoolExecutor(COMPRESSING_THREADS) as pool:
            work = list(pool.map(partial(prepare, context), fatbins))
        costs = [(f"{_stem(fatbin)}.*", *self._cost(fatbin)) for fatbin in fatbins]
        doing = "checking lowered PTX" if self.mode == "jit" else "compiling PTX"
        try:
            tools.run_all(context, doing, work, costs)
        except StepFailed as failure:
            if self.mode == "jit":
                advice = 'PTX that this ptxas refuses needs ptx = "native", or a newer `driver`.'
                failure.hint = f"{advice}\n{failure.hint}"
            raise

    def _prepare_lowering(self, context: BuildContext, fatbin: PtxFatbin) -> CommandList:
        """Write the lowered fatbin, and return the commands that must accept its PTX first."""
        stem, entries = _stem(fatbin), self._read_original(fatbin)
        rows = dict.fromkeys(row for _, row in fatbin.ptx_for)
        lowered = {row: entries[row].with_ptx_version(self.ptx_version) for row in rows}
        (context.root / f"{stem}.fatbin").write_bytes(pack_fatbin(lowered.values()))
        commands = []
        for gpu, row in fatbin.ptx_for:
            source = _write_ptx(context, f"{stem}.{gpu.sm}.ptx", lowered[row])
            virtual = gpu.sm.replace("sm_", "compute_")  # Checks the PTX, and compiles nothing.
            commands.append([context.launcher, PTXAS, f"-arch={virtual}", source])
        return self._then_keep(context, fatbin, commands)

    def _prepare_compiling(self, context: BuildContext, fatbin: PtxFatbin) -> CommandList:
        """Write the PTX, and return the commands that make a fatbin of machine code from it."""
        stem, entries = _stem(fatbin), self._read_original(fatbin)
        commands = []
        pack = [
            FATBINARY,
            "-64",
            f"--create={stem}.fatbin",
            "--compress-all",
            "--compress-mode=size",
        ]
        for gpu, row in fatbin.ptx_for:
            source = _write_ptx(context, f"{stem}.{gpu.sm}.ptx", entries[row])
            cubin = f"{stem}.{gpu.sm}.cubin"
            options = [*entries[row].ptxas_options, f"-arch={gpu.sm}"]
            commands.append([context.launcher, PTXAS, "-o", cubin, *options, source])
            pack.append(f"--image3=kind=elf,sm={gpu.sm.removeprefix('sm_')},file={cubin}")
        commands.append(pack)
        return self._then_keep(context, fatbin, commands)

    def _then_keep(
        self, context: BuildContext, fatbin: PtxFatbin, commands: Sequence[Sequence[str]]
    ) -> CommandList:
        stem, part = _stem(fatbin), self._kept(fatbin).name
        keep = context.keep_command(f"{stem}.fatbin", part)
        return CommandList([*commands, keep], f"{stem}.log", part)

    def _assemble(self, library: str, fatbins: Sequence[PtxFatbin]) -> Path:
        """Write the library with its fatbins' new images in place of their PTX."""
        replacements = {}
        for fatbin in fatbins:
            entries, part = self._read_original(fatbin), self._kept(fatbin).read_bytes()
            [span] = fatbins_of(part)
            new = [*(entries[row] for row in fatbin.kept), *read_entries(io.BytesIO(part), span)]
            replacements[fatbin.span] = pack_fatbin(new)
        original = self.originals / library
        try:
            data = replace_fatbins(original.read_bytes(), replacements)
        except CannotMove as reason:
            raise Failure(
                f"{library}: its new kernels need more room than the old, "
                f"and cannot be moved because {reason}",
                "Choose another value for `ptx`, or build this component from source.",
            ) from None
        path = self.context.root / tools.FOLDER / "rewritten" / library
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(original.stat().st_mode)
        return path

    def _read_original(self, fatbin: PtxFatbin) -> list[FatbinEntry]:
        with (self.originals / fatbin.library).open("rb") as file:
            return list(read_entries(file, fatbin.span))

    def _note(self, libraries: Collection[str]) -> str:
        names = ", ".join(_short_name(library) for library in sorted(libraries))
        if self.mode == "native":
            return f"{names}: kernels compiled from upstream's PTX, by ptxas {self.ptxas}"
        major, minor = self.ptx_version
        return (
            f"{names}: upstream's PTX, lowered to version {major}.{minor} and accepted by "
            f"ptxas {self.ptxas}; the driver compiles it at first use"
        )


def _short_name(library: str) -> str:
    return Path(library).name.partition(".")[0]


def _name(fatbin: PtxFatbin) -> str:
    return f"{_short_name(fatbin.library)}-{fatbin.sha256[:12]}"


def _stem(fatbin: PtxFatbin) -> str:
    """Return the start of the names of a fatbin's working files. ptxas's errors quote them."""
    return f"{tools.FOLDER}/{_name(fatbin)}"


def _write_ptx(context: BuildContext, name: str, entry: FatbinEntry) -> str:
    (context.root / name).write_bytes(entry.image().rstrip(b"\0"))
    return name
