"""Run NVIDIA's locked ptxas, fatbinary and cuobjdump in a build's sandbox, within its budget."""

import io
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from sparkwheels.core import wheelfile
from sparkwheels.core.fatbin import LTO_IR, read_entries
from sparkwheels.recipes.context import BuildContext, Costs
from sparkwheels.recipes.ptx.library import fatbins_of
from sparkwheels.util.errors import Failure

FOLDER = "ptx"  # Under the build's root.
PTXAS, FATBINARY, CUOBJDUMP = (f"{FOLDER}/{name}" for name in ("ptxas", "fatbinary", "cuobjdump"))
INPUTS = {PTXAS: "ptxas", FATBINARY: "ptxas", CUOBJDUMP: "cuobjdump"}  # Which download has each.

_LISTED_IMAGE = re.compile(r"Fatbin (elf|ptx) code:\n=+\narch = (\w+)\ncode version = \[(.*)\]")
_CUOBJDUMP_MEMORY_PER_BYTE = 15


@dataclass(frozen=True)
class CommandList:
    """Commands that run one after another. Paths are relative to the build's root."""

    commands: Sequence[Sequence[str]]
    log: str  # Receives what they print.
    part: str = ""  # The part that the last command keeps. If it is there, none is run.


def ptxas_version(context: BuildContext) -> Version:
    return parse_wheel_filename(context.file("ptxas").name)[1]


def run_all(context: BuildContext, doing: str, work: Sequence[CommandList], costs: Costs) -> None:
    """Run the lists side by side. Each result is kept as soon as it is ready."""
    for program, download in INPUTS.items():
        if not (context.root / program).exists():
            members = wheelfile.members(context.tool(download))
            [name] = (name for name in members if name.endswith(f"/bin/{Path(program).name}"))
            wheelfile.extract({program: members[name]}, context.root)
    listing = f"{FOLDER}/work.json"
    (context.root / listing).write_text(json.dumps([asdict(commands) for commands in work]))
    sandbox = context.sandbox.adding(
        {"CCACHE_DISABLE": "1"}, writable={"parts": context.parts_folder}
    )
    script = sandbox.script(Path(__file__).with_name("run_commands.py"))
    argv = [sandbox.engine.script_python, "-I", script, listing, str(context.queue_length)]
    context.compile(sandbox, doing, *argv, costs=costs)


def check_with_cuobjdump(context: BuildContext, libraries: Mapping[str, Path]) -> None:
    """Fail unless NVIDIA's own reader can parse every image that these files are meant to hold."""
    work, costs = {}, []
    for name, path in libraries.items():
        place = str(path.relative_to(context.root))
        work[name] = CommandList([[context.launcher, CUOBJDUMP, place]], log=f"{place}.listing")
        costs.append((place, _CUOBJDUMP_MEMORY_PER_BYTE * path.stat().st_size, 2.0))
    run_all(context, "checking with cuobjdump", list(work.values()), costs)
    for name, path in libraries.items():
        listed = _listed_images((context.root / work[name].log).read_text())
        if missing := _held_images(path.read_bytes()) - listed:
            raise Failure(
                f"cuobjdump does not find {', '.join(missing)} in the rewritten {name}",
                'This is a fault in sparkwheels. Until it is mended, set ptx = "keep".',
            )


def _listed_images(listing: str) -> Counter[str]:
    return Counter(
        f"PTX {version.replace(',', '.')} for {sm}" if kind == "ptx" else sm
        for kind, sm, version in _LISTED_IMAGE.findall(listing)
    )


def _held_images(data: bytes) -> Counter[str]:
    entries = (entry for span in fatbins_of(data) for entry in read_entries(io.BytesIO(data), span))
    return Counter(
        f"PTX {entry.header.major}.{entry.header.minor} for {entry.arch.sm}"
        if entry.ptx_version
        else entry.arch.sm
        for entry in entries
        if entry.header.kind != LTO_IR
    )
