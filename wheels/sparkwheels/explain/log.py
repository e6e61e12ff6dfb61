"""Reads a log of any size a block at a time, and finds lines in a block quickly."""

import io
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import webencodings

from sparkwheels.explain.line import Line, parse_line
from sparkwheels.util.errors import BadInput

BLOCK = 1 << 20
MARGIN = 1 << 14  # How far a finding may look into the blocks on either side.
# In a very long line, read only this many characters before and after a match.
MAX_BEFORE, MAX_AFTER = 400, 1000
ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"\x7fELF")
ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
DIGITS = b"0123456789"
PUNCTUATION_TO_SPACES = bytes.maketrans(b"/_.-=,:", b"       ")


class Block:
    """A piece of a log. Its own part is `text[start:end]`, and the rest is margin."""

    def __init__(self, text: str, start: int, end: int, lines_before: int) -> None:
        self.text, self.start, self.end = text, start, end
        self._lines_before = lines_before
        self._positions: dict[str, list[int]] = {}
        # Without its digits, a log has few distinct words. Collect them, so that the text is only
        # searched for needles whose words all occur in it.
        lines = set(text.encode().translate(None, DIGITS).splitlines())
        self._vocabulary = b" ".join(set(b" ".join(lines).translate(PUNCTUATION_TO_SPACES).split()))

    def positions(self, needle: str) -> list[int]:
        """Return each place where `needle` begins."""
        if needle not in self._positions:
            possible = all(word in self._vocabulary for word in _words(needle))
            matches = re.finditer(re.escape(needle), self.text) if possible else ()
            self._positions[needle] = [match.start() for match in matches]
        return self._positions[needle]

    def line_at(self, position: int) -> Line:
        start, end = max(position - MAX_BEFORE, 0), min(position + MAX_AFTER, len(self.text))
        for mark in "\n\r":
            start = max(start, self.text.rfind(mark, start, position) + 1)
            if (found := self.text.find(mark, position, end)) >= 0:
                end = found
        return parse_line(self.text[start:end], start, end)

    def after(self, line: Line) -> Iterator[Line]:
        """Yield the lines that follow `line` and are not blank."""
        while line.end + 1 < len(self.text):
            line = self.line_at(line.end + 1)
            if line.text:
                yield line

    def before(self, position: int) -> Iterator[Line]:
        """Yield the lines that end shortly before `position` and are not blank, nearest first."""
        limit = max(position - MARGIN, 0)
        while position > limit:
            line = self.line_at(position - 1)
            position = line.start
            if line.text:
                yield line

    def number(self, line: Line) -> int:
        return self._lines_before + self.text.count("\n", 0, line.start) + 1


class LogSpan(NamedTuple):
    """A stretch of a block."""

    block: Block
    start: int
    end: int

    def lines_with(self, needles: Iterable[str], *, backwards: bool = False) -> Iterator[Line]:
        """Yield, in order, each line that holds one of the needles."""
        positions: list[int] = []
        for needle in needles:
            found = self.block.positions(needle)
            positions += found[bisect_left(found, self.start) : bisect_left(found, self.end)]
        line = None
        for position in sorted(positions, reverse=backwards):
            if not (line and line.start <= position < line.end):
                line = self.block.line_at(position)
                yield line

    def split(self, line: Line) -> tuple["LogSpan", "LogSpan"]:
        """Return the part before `line`, and the part that begins with it."""
        cut = max(line.start, self.start)
        return self._replace(end=cut), self._replace(start=cut)


def blocks(stream: io.BufferedReader) -> Iterator[Block]:
    margin, lines = "", 0
    for text, following in pairwise(chain(_texts(stream), [""])):
        whole = margin + text + following[:MARGIN]
        yield Block(whole, len(margin), len(margin) + len(text), lines - margin.count("\n"))
        margin, lines = (margin + text)[-MARGIN:], lines + text.count("\n")


@cache
def _words(needle: str) -> list[bytes]:
    words = needle.encode().translate(PUNCTUATION_TO_SPACES, DIGITS).split()
    return sorted(words, key=len, reverse=True)


def _texts(stream: io.BufferedReader) -> Iterator[str]:
    if stream.peek(8).startswith(ARCHIVES):
        raise BadInput("that is an archive or a program, not a log", "Unpack the log first.")
    chunks = iter(lambda: stream.read(BLOCK) + stream.readline(MARGIN), b"")  # Of whole lines.
    texts, _ = webencodings.iter_decode(chunks, webencodings.UTF8, "replace")
    return (ESCAPE.sub("", text) for text in texts)
