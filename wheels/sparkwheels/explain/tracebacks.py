"""Finds Python exceptions in a log, and tells which of them could have ended the run."""

import re
from collections.abc import Iterator
from itertools import islice

from sparkwheels.explain.line import QUIET_LEVELS, Line
from sparkwheels.explain.log import Block, LogSpan

FRAME = re.compile(r'File "[^"]+", line \d+')
# Names that can only be an exception's: by their ending, or by the module that they come from.
EXCEPTION = re.compile(
    r"""(?x) ( ([a-z_][\w.]*\.)?([A-Z]\w*Error|\w*Exception)(\(\w+\))?
             | [a-z_][\w.]*\.(exc|errors?|exceptions)\.[A-Z]\w* ) (:\ |:?$)"""
)
# Straight after a traceback's last frame, any class name is an exception's.
ANY_CLASS = re.compile(
    r"([a-z_][\w.<>]*\.)?_?[A-Z]+[a-z]\w*(: |$)|[a-z_][\w.]*\.[a-z]*(error|timeout): "
)
NEEDLES = ("Error", "Exception", ".exc", ".error", "File ")
# These say only that something else failed, or that the program is being stopped.
UNINFORMATIVE = re.compile(
    r"""(?x) [Ss]ee\ (the\ )?(root\ cause|stack\ trace) | CalledProcessError | EngineDeadError
    | EngineGenerateError | Error\ compiling\ objects | Ninja\ build\ failed\.?( Ninja\ output:)?$
    | KeyboardInterrupt | SystemExit | GeneratorExit | CancelledError | RuntimeError:\ cancelled
    | Event\ loop\ is\ closed | ChildFailedError | Engine\ process\ failed\ to\ start
    | response\ already\ started | ExceptionGroup | WorkerProc\ initialization\ failed
    | failed\ to\ be\ inspected"""
)
CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
# The line above a traceback, when the program caught the exception and went on.
HANDLED = re.compile(r"(?i)failed to import|exception ignored|failed to load plugin|logging error")
MAX_SOURCE_LINES = 8  # Between a traceback's last frame and its exception.
MAX_MESSAGE_LINES = 8


def exceptions(span: LogSpan, *, backwards: bool) -> Iterator[Line]:
    """Yield the exceptions that a run may have died of."""
    block = span.block
    for line in span.lines_with(NEEDLES, backwards=backwards):
        if line.level in QUIET_LEVELS:
            continue
        if FRAME.match(line.text):
            found = _exception_below(block, line)
        else:
            found = line if EXCEPTION.match(line.text) else None
        if not found or UNINFORMATIVE.search(found.text):
            continue
        if not was_handled(block, found) and not _led_to_another(block, found):
            yield found


def last_frame(block: Block, exception: Line) -> Line | None:
    """Return the line that says where an exception was raised."""
    for line in islice(block.before(exception.start), MAX_SOURCE_LINES):
        if line.level != exception.level or EXCEPTION.match(line.text):
            break  # What lies above belongs to another message.
        if FRAME.match(line.text):
            return line
    return None


def frames(block: Block, exception: Line) -> Iterator[str]:
    """Yield the frames of an exception's traceback, innermost first."""
    for line in block.before(exception.start):
        if line.text.startswith("Traceback") or EXCEPTION.match(line.text):
            return
        if FRAME.match(line.text):
            yield line.text


def details(block: Block, exception: Line) -> list[Line]:
    """Return the next lines if the message continues there, as pydantic's errors do."""
    introduces = re.search(r"validation errors? for \w+$|:$", exception.text)
    return list(islice(block.after(exception), 2)) if introduces else []


def was_handled(block: Block, exception: Line) -> bool:
    """Say whether this is an exception whose traceback the program printed as a notice."""
    if not (EXCEPTION.match(exception.text) and last_frame(block, exception)):
        return False
    header = block.text.rfind("Traceback (most recent call last)", 0, exception.start)
    if header < 0:
        return False
    heading = next(block.before(block.line_at(header).start), None)
    if not heading or heading.level != exception.level or EXCEPTION.match(heading.text):
        return False
    return bool(HANDLED.search(heading.text)) and "Triton kernels" not in heading.text


def _exception_below(block: Block, frame: Line) -> Line | None:
    # The frame's source line and the marks under it come first.
    for line in islice(block.after(frame), MAX_SOURCE_LINES):
        if FRAME.match(line.text) or EXCEPTION.match(line.text) or line.level != frame.level:
            break  # An EXCEPTION is found by its own needle.
        source_code = block.text[line.start : line.end].rstrip().endswith(f"    {line.text}")
        if ANY_CLASS.match(line.text) and (":" in line.text or not source_code):
            return line
    return None


def _led_to_another(block: Block, exception: Line) -> bool:
    for line in islice(block.after(exception), MAX_MESSAGE_LINES):
        if line.text.startswith(CHAINED):
            return True
        if line.text.startswith("Traceback") or EXCEPTION.match(line.text):
            break
    return False
