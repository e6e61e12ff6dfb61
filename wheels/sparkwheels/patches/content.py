"""Apply one file's hunks or binary patch to its bytes."""

import base64
import hashlib
import re
import string
import zlib
from collections.abc import Iterator

from sparkwheels.patches.diff import BinaryDiff, Hunk

MAX_BINARY_BYTES = 256 << 20
_LINE_LENGTHS = string.ascii_uppercase + string.ascii_lowercase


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
    try:
        kind, size = change.forward[0].split()
        packed = b"".join(
            base64.b85decode(line[1:])[: _LINE_LENGTHS.index(line[0]) + 1]
            for line in change.forward[1:]
        )
        result = zlib.decompressobj().decompress(packed, min(int(size) + 1, MAX_BINARY_BYTES))
        if kind == "delta":
            result = _apply_delta(data or b"", result)
        if not change.new_id.strip("0") or blob_id(result) == change.new_id:
            return result
    except (ValueError, IndexError, StopIteration, zlib.error):
        pass
    raise Mismatch(f"the binary data is damaged, or larger than {MAX_BINARY_BYTES >> 20} MiB")


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def _apply_delta(base: bytes, delta: bytes) -> bytes:
    """Run git's delta instructions (gitformat-pack): copy from the base, or insert."""
    stream = iter(delta)
    for _ in ("size of the base", "size of the result"):
        while next(stream) & 0x80:
            pass
    result = bytearray()
    for code in stream:
        if code & 0x80:
            fields = bytes([next(stream) if code >> bit & 1 else 0 for bit in range(7)])
            start = int.from_bytes(fields[:4], "little")
            result += base[start : start + (int.from_bytes(fields[4:], "little") or 0x10000)]
        else:
            result += bytes([next(stream) for _ in range(code)])
        if len(result) > MAX_BINARY_BYTES:
            raise ValueError
    return bytes(result)
