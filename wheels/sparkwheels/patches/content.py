"""Apply one file's hunks or binary patch to its bytes."""

import hashlib
import re
from collections.abc import Iterator
from os.path import dirname
from pathlib import Path
from tempfile import TemporaryDirectory

from sparkwheels.patches.diff import BinaryDiff, Hunk
from sparkwheels.sources import git
from sparkwheels.util.process import CommandFailed

MAX_BINARY_MIB = 256


class Mismatch(Exception):
    """A change does not fit. The message says where."""


def patch_text(data: bytes, hunks: tuple[Hunk, ...]) -> tuple[bytes, int]:
    """Return the patched content, and the hunks' total offset from their stated lines."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", data.decode(errors="surrogateescape"))
    result: list[str] = []
    used = shift = distance = 0
    for number, hunk in enumerate(hunks, 1):
        expected = max(hunk.old_start - 1, 0) + shift
        for old, new in _line_end_variants(hunk, data):
            if (place := _find(hunk, old, lines, used, expected)) is not None:
                result += lines[used:place] + new
                used = place + len(old)
                break
        else:
            raise Mismatch(f"hunk {number} (line {hunk.old_start}) does not match")
        shift += place - expected
        distance += abs(place - expected)
    return "".join(result + lines[used:]).encode(errors="surrogateescape"), distance


def _line_end_variants(hunk: Hunk, data: bytes) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the hunk's old and new lines as written, then with the file's line ends."""
    old, new = hunk.side("-"), hunk.side("+")
    yield old, new
    # A hunk with mixed line ends may be meant to change them, so it is only tried as written.
    if len({line.endswith("\r\n") for line in old + new if line.endswith("\n")}) == 1:
        end = "\r\n" if b"\r\n" in data else "\n"
        yield [re.sub(r"\r?\n", end, x) for x in old], [re.sub(r"\r?\n", end, x) for x in new]


def _find(hunk: Hunk, old: list[str], lines: list[str], first: int, expected: int) -> int | None:
    """Return where the nearest exact match starts.

    As in git, a hunk with no context on one side must touch that end of the file.
    """
    last = len(lines) - len(old)
    if hunk.lines[-1][0] != " ":
        first = max(first, last)
    if hunk.lines[0][0] != " " and hunk.old_start <= 1:
        last = min(last, 0)
    starts = (n for n in range(first, last + 1) if not old or lines[n] == old[0])
    nearest_first = sorted(starts, key=lambda n: (abs(n - expected), -n))  # Ties go as in git.
    return next((n for n in nearest_first if lines[n : n + len(old)] == old), None)


def patch_binary(data: bytes | None, change: BinaryDiff) -> bytes:
    """Return the content that a git binary patch makes of `data`."""
    if data is not None and blob_id(data) != change.old_id:
        raise Mismatch("the binary file is not the one that the patch was made from")
    if not change.new_id.strip("0"):
        return b""  # The file is deleted.
    header = ["diff --git a/file b/file", f"index {blob_id(data or b'')}..{change.new_id} 100644"]
    patch = "\n".join([*header, "GIT binary patch", *change.forward, "", ""])
    with TemporaryDirectory() as folder:
        file = Path(folder, "file")
        file.write_bytes(data or b"")
        env = {"GIT_ALLOC_LIMIT": f"{MAX_BINARY_MIB}m", "GIT_CEILING_DIRECTORIES": dirname(folder)}
        try:
            git.run(Path(folder), "apply", stdin=patch, env=env)  # It checks the result's hash.
        except CommandFailed:
            message = f"the binary data is damaged, or larger than {MAX_BINARY_MIB} MiB"
            raise Mismatch(message) from None
        return file.read_bytes()


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()
