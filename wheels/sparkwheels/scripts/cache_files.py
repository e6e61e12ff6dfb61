"""List, pack and unpack the files of a compile cache, inside a container that mounts it.

Times are kept to the nanosecond: ninja would otherwise build FlashInfer's modules again.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import BinaryIO

CHUNK_BYTES = 1 << 20
PARTIAL = ".sparkwheels-partial"
# Locks, unfinished files, and the node's own logs.
NOT_SHARED = (".lock", ".tmp", PARTIAL, ".log", ".jsonl")


def listing(root: str) -> list[str]:
    """Return the names under `root` of the files that another node could use."""
    paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return [
        str(path.relative_to(root))
        for path in paths
        if not path.is_symlink() and not path.name.endswith(NOT_SHARED)
    ]


def pack(root: str, names: list[str]) -> None:
    """Write each file to stdout, after a line of JSON that describes it. A blank line ends it."""
    for name in names:
        try:
            file = Path(root, name).open("rb")  # noqa: SIM115
        except FileNotFoundError:
            continue  # A running server has removed it.
        with file:
            status = os.fstat(file.fileno())
            header = [name, status.st_size, status.st_mode & 0o777, status.st_mtime_ns]
            sys.stdout.buffer.write(json.dumps(header).encode() + b"\n")
            _copy(file, sys.stdout.buffer, status.st_size)
    sys.stdout.buffer.write(b"\n")
    sys.stdout.buffer.flush()


def unpack(root: str) -> None:
    """Read what `pack` wrote from stdin. Each file appears whole, or not at all."""
    while line := sys.stdin.buffer.readline().strip():
        name, size, mode, mtime = json.loads(line)
        path = Path(root, name).resolve()
        if not path.is_relative_to(root):
            sys.exit(f"{name} lies outside the cache")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{os.urandom(6).hex()}{PARTIAL}")
        try:
            with partial.open("wb") as file:
                _copy(sys.stdin.buffer, file, size)
            partial.chmod(mode)
            os.utime(partial, ns=(mtime, mtime))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _copy(source: BinaryIO, target: BinaryIO, size: int) -> None:
    while size:
        chunk = source.read(min(size, CHUNK_BYTES))
        if not chunk:
            sys.exit("a file was cut short")
        target.write(chunk)
        size -= len(chunk)
