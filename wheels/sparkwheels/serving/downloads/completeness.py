"""Tell from a model's files alone whether some are missing or cut off."""

import json
import re
from collections import Counter
from pathlib import Path

from sparkwheels.serving.downloads.cache_edits import WEIGHTS

MAX_HEADER_BYTES = 100 << 20
LFS_POINTER = b"version https://git-lfs"
SHARD = re.compile(r"(?P<stem>.*)-\d+-of-(?P<count>\d+)(?P<suffix>\.\w+)")


def visible_files(folder: Path) -> list[Path]:
    """Return the files and dangling links under a folder, except hidden ones."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if not path.is_dir() and not any(part[0] == "." for part in path.relative_to(folder).parts)
    ]


def first_fault(folder: Path, names: list[str]) -> str | None:
    """Say what is wrong with these files of a model, if anything can be seen to be."""
    for name in names:
        if not (folder / name).exists():
            return f"{name} is missing, or links to a file that is gone"
        if name.endswith(WEIGHTS) and _is_cut_off(folder / name):
            return f"{name} is cut off, or was never fetched"
    weights = {name for name in names if name.endswith(WEIGHTS)}
    indexed: set[str] = set()
    for index in [name for name in names if name.endswith(".index.json") and "/" not in name]:
        try:
            shards = set(json.loads((folder / index).read_bytes())["weight_map"].values())
        except (ValueError, LookupError, TypeError, AttributeError):
            return f"{index} is damaged"
        # An index with none of its shards may be that of another format, which was left out.
        if shards - weights and shards & weights:
            return f"{min(shards - weights)} is missing"
        indexed |= shards
    matches = filter(None, map(SHARD.fullmatch, weights - indexed))
    for (stem, count, suffix), present in Counter(match.groups() for match in matches).items():
        if present < int(count):
            return f"it has {present} of the {int(count)} files {stem}-*{suffix}"
    return None


def size_in_header(path: Path) -> int | None:
    """Return the size that a safetensors file claims to have, or None if it is no such file."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = file.read(length) if length <= MAX_HEADER_BYTES else b""
    if not header.startswith(b"{"):
        return None
    try:
        tensors = json.loads(header).values()
        ends = [tensor["data_offsets"][1] for tensor in tensors if "data_offsets" in tensor]
        return 8 + length + int(max(ends, default=0))
    except (ValueError, LookupError, TypeError):  # The header itself is cut off.
        return 8 + length + 1


def _is_cut_off(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(len(LFS_POINTER))
    if start in (b"", LFS_POINTER):
        return True
    return path.suffix == ".safetensors" and path.stat().st_size < (size_in_header(path) or 0)
