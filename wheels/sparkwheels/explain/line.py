"""Parses one line of a log: removes what terminals and loggers added, and keeps what they tell."""

import re
from typing import NamedTuple

# A colour code whose escape byte was dropped or spelled out when the log was pasted.
PASTED_ESCAPE = re.compile(
    r"(?:\^\[|[\u241b\ufffd]|\\x1b|\\033|\\u001b|#033)\[[0-9;]*[mK]|\[\d[\d;]*m(?:\[K)?|\[m\[K"
)
MAY_HAVE_ESCAPE = re.compile(r"\[[0-9;]*[mK]")  # A quick test that rules out most lines.
TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u00a0", "''\"\" ")

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_ISO_TIME = rf"\d{{4}}-\d\d-\d\d[T\ ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_LEVEL = "DEBUG|INFO|WARNING|ERROR|CRITICAL"
PREFIX = re.compile(
    rf"""(?:\s*+(?:
        (?:\([\w.:\ -]*|\w++\ )pid=\d+(?:,\ ip=(?P<address>[\d.]+))?[^()]*\)   # vLLM, Ray
      | (?P<vllm>{_LEVEL})\ \d\d-\d\d\ [\d:.]+\ \[?[\w./-]+:\d+\]
      | \#\d+\ \d+\.\d+\  | =>\ =>\ \# | \d+\.\d+\                   # BuildKit
      | \[rank\d+\]:                                                # torch.distributed
      | \[(?P<torch>[IWEF])\d{{3,4}}\ [\d:.]+\ [\w.]+:\d+\]         # torch's C++
      | (?:{_ISO_TIME}|(?:\w{{3,4}}\.?\ +\d+\ )?{_CLOCK}|\[\ *\d+\.\d+\])
        \ (?P<host>[\w.-]+)\ (?:kernel|[\w.@/()-]+\[\d+\]):         # journald and syslog
      | \[\ *\d+\.\d{{6}}\] | \[\w{{3}}\ \w{{3}}\ +\d+\ {_CLOCK}\ \d{{4}}\] | kernel:   # dmesg
      | {_ISO_TIME}(?:\ -\ |\s+)(?P<logger>{_LEVEL})(?:\ -|\ [\w.]+:\d+\ --)   # FlashInfer, Ray
      | \[?{_ISO_TIME}\]?(?:\ std(?:out|err)\ [FP])?                # --timestamps, NCCL
      | (?P<nccl_host>[\w.-]++):\d+:\d+\ \[\d+\]\ (?:[\w./]+:\d+\ (?:\(\w+\)\ )?)?
        (?=NCCL\ (?P<nccl>INFO)?)
      | [\w.-]++\ +\|(?:\ |$) | \[pod/\S+\] | >\  | E\ {{3}}        # Compose, kubectl, quotes
      | \[(?P<tag>{_LEVEL})\] | \[[A-Za-z][\w.-]*\ *\]\  | \([A-Z]\w+\)\    # A launcher's tags
    ))*""",
    re.VERBOSE,
)
QUIET_LEVELS = ("DEBUG", "INFO", "WARNING")
TORCH_LEVELS = {"I": "INFO", "W": "WARNING", "E": "ERROR", "F": "ERROR"}
PYTHON_WARNING = re.compile(r"\S+\.py:\d+: \w*Warning: ")
# The month and day, then the clock, as vLLM, torch and ISO 8601 write them.
TIME = re.compile(r"(?:\b|[IWEF])(\d\d)-?(\d\d)[T ](\d\d:\d\d:\d\d(?:\.\d+)?)")


class Line(NamedTuple):
    text: str  # Without colours, prefixes or typographic quotes.
    prefix: str
    level: str  # The logger's, such as "WARNING"; empty if there is none.
    node: str | None  # The host or address that the prefix names.
    start: int
    end: int

    @property
    def time(self) -> str | None:
        """Return the first time in the prefix, in a form that sorts."""
        found = TIME.search(self.prefix)
        return " ".join(found.groups()) if found else None


def parse_line(raw: str, start: int, end: int) -> Line:
    if MAY_HAVE_ESCAPE.search(raw):
        raw = PASTED_ESCAPE.sub("", raw)
    if not raw.isascii():
        raw = raw.translate(TYPOGRAPHY)
    prefix = PREFIX.match(raw)
    assert prefix  # The pattern also matches nothing.
    text = raw[prefix.end() :].strip()
    level = prefix["vllm"] or prefix["logger"] or prefix["nccl"] or prefix["tag"]
    if not level:
        level = "WARNING" if PYTHON_WARNING.match(text) else TORCH_LEVELS.get(prefix["torch"], "")
    node = prefix["address"] or prefix["nccl_host"] or prefix["host"]
    return Line(text, prefix[0], level, node, start, end)
