"""Loads the known failures from `known/*.toml`, and matches them against lines."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import islice
from pathlib import Path
from string import Template

from pydantic import field_validator

from sparkwheels.explain import tracebacks
from sparkwheels.explain.finding import LogFinding
from sparkwheels.explain.line import QUIET_LEVELS, Line
from sparkwheels.explain.log import Block, LogSpan
from sparkwheels.util.frozen import Frozen

# Where two signatures of one rank match a line, the one that is listed first wins.
FILES = ("own", "kernels", "models", "cluster", "installing", "building", "host")
SOURCE_CODE = re.compile(r"""raise |assert |except |f?"[^"]*"\)?,?$|\d+ \| """)
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
MAX_EVIDENCE_LINE = 500


class Rank(IntEnum):
    """How well a match explains a failure, best first."""

    VERDICT = 0  # One of our own scripts says that it failed, and why.
    CAUSE = 1
    ENDING = 2  # The log's last line, at which runs are known to stop.
    SYMPTOM = 3  # An error with several possible causes, or an unknown exception.
    EARLIER_RUN = 4  # Why the run before a restart failed.
    WARNING = 5  # The program went on from it, at least for a while.
    AFTERMATH = 6  # It says only that something else went wrong.
    STALL = 7
    REMARK = 8


class Signature(Frozen):
    """One way in which a failure shows in a log. docs/reference/explain.md describes the fields."""

    name: str
    rank: Rank = Rank.CAUSE
    needles: tuple[str, ...] = ()
    pattern: re.Pattern[str]
    levels: tuple[str, ...] = ()
    preceding: int = 0
    following: int = 0
    until: re.Pattern[str] | None = None
    detail: re.Pattern[str] | None = None
    raised_in: re.Pattern[str] | None = None
    packages: dict[str, str] = {}
    harmless: re.Pattern[str] | None = None
    fatal: bool = False
    lasting: bool = False
    blames_peer: bool = False
    cleared_by: tuple[str, ...] = ()
    excused_by: tuple[str, ...] = ()
    yields_to: tuple[str, ...] = ()
    cause: str
    next_step: str

    @field_validator("rank", mode="before")
    @classmethod
    def _rank_by_name(cls, given: str | Rank) -> Rank:
        return Rank[given.upper()] if isinstance(given, str) else given

    def first_in(self, span: LogSpan) -> "Match | None":
        matches = (self.match(span.block, line) for line in span.lines_with(self.needles))
        return next(filter(None, matches), None)

    def match(self, block: Block, line: Line) -> "Match | None":
        if line.level in QUIET_LEVELS and line.level not in self.levels:
            return None
        found = self.pattern.search(line.text)
        if not found or SOURCE_CODE.match(line.text):
            return None
        handled = tracebacks.was_handled(block, line)
        if handled and "WARNING" not in self.levels:
            return None
        if self.raised_in and not any(map(self.raised_in.search, tracebacks.frames(block, line))):
            return None
        above = list(islice(block.before(line.start), self.preceding))
        evidence = (*reversed(above), line, *self._following(block, line))
        values = found.groupdict(default="")
        if self.detail:
            detail = self.detail.search(" ".join(each.text for each in evidence))
            if not detail:
                return None
            values |= detail.groupdict(default="")
        if self.packages:
            prefix = next(filter(values["file"].startswith, self.packages), None)
            if prefix is None:
                return None
            values["package"] = self.packages[prefix]
        rank = self.rank
        if self.harmless and self.harmless.search(line.text):
            rank = Rank.REMARK
        elif handled or line.level == "WARNING":
            rank = max(rank, Rank.WARNING)
        return Match(self, rank, block, line, evidence, values)

    def _following(self, block: Block, line: Line) -> Iterator[Line]:
        for later in islice(block.after(line), self.following):
            if self.until and self.until.match(later.text):
                break
            yield later


@dataclass(frozen=True)
class Match:
    """A signature, found at a line."""

    signature: Signature
    rank: Rank
    block: Block
    line: Line
    evidence: tuple[Line, ...]
    values: dict[str, str]  # For the $names in the signature's sentences.

    @property
    def number(self) -> int:
        return self.block.number(self.line)

    @property
    def time(self) -> str | None:
        """Return the time on its line, or else on the nearest line above that has one."""
        times = (line.time for line in self.block.before(self.line.end))
        return self.line.time or next(filter(None, times), None)

    def finding(self) -> LogFinding:
        values = {name: _printable(value) for name, value in self.values.items()}
        cause = Template(self.signature.cause).substitute(values)
        if self.rank > self.signature.rank and self.rank is not Rank.EARLIER_RUN:
            cause += " The program went on from this line, so it may not be what stopped the run."
        return LogFinding(
            signature=self.signature.name,
            line=self.number,
            evidence="\n".join(_printable(line.text) for line in self.evidence),
            cause=cause,
            next_step=Template(self.signature.next_step).substitute(values),
            node=self.line.node,
        )


@cache
def signatures() -> tuple[Signature, ...]:
    folder = Path(__file__).with_name("known")
    tables = (tomllib.loads((folder / f"{name}.toml").read_text("utf-8")) for name in FILES)
    return tuple(Signature(name=key, **entry) for table in tables for key, entry in table.items())


def _printable(text: str) -> str:
    text = CONTROLS.sub("", text)
    return text if len(text) <= MAX_EVIDENCE_LINE else f"{text[:MAX_EVIDENCE_LINE]}..."
