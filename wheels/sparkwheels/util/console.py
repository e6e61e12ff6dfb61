"""Terminal output: progress on stderr, results on stdout.

Text may come from someone else's recipe or log. So none is read as markup, and all of it loses its
control characters and the passwords in its URLs.
"""

import os
import re
import signal
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from sparkwheels.util.urls import hide_passwords

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.progress import Progress
    from rich.table import Table

Printable: TypeAlias = "RenderableType"  # Text, or a `table`.

LOG_INTERVAL_SECONDS = 30
COLUMN_GAP = 2
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")  # Compilers and vLLM colour their logs.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A line that a user may copy into a shell, a Dockerfile or a settings file.
_TO_COPY = re.compile(
    r"""(?x) \s*( [$.]\  | [\w.-]+\ ?= | (ARG|CMD|COPY|ENV|FROM|RUN)\b
    | \S*(run\ invoke|sparkwheels)\ (\w+\.\w|doctor|explain|init)
    | (docker|podman)\ (build|run|tag) | git\ (-|clone) | pip\ (config|install) | uv\ (pip|venv)
    | (curl|echo|env|export|python[\d.]*|sh|ssh|sudo|vllm\ serve)\  )"""
)
_bars_lock = threading.Lock()


@cache
def _console(*, stderr: bool) -> "Console":
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # Logs and pipes get whole lines.
    return console


def printable(text: str) -> str:
    """Make text safe to show: drop colours and passwords, and spell out control characters."""
    plain = _COLOUR.sub("", text).replace("\r\n", "\n")
    return hide_passwords(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], plain))


def wrap(text: str, width: int) -> str:
    """Break long lines between words. Commands, and anything in backticks, stay whole."""

    def wrap_line(previous: str, line: str) -> str:
        is_continued = previous.endswith("\\") or line.endswith("\\")
        if len(line) <= width or is_continued or _TO_COPY.match(line):
            return line
        glued = re.sub(r"`[^`]*`", lambda span: span[0].replace(" ", "\0"), line)
        indent = line.removesuffix(line.lstrip())
        indent += "# " if line.lstrip().startswith("# ") else ""  # A comment stays one.
        return textwrap.fill(
            glued, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        ).replace("\0", " ")

    lines = text.split("\n")
    return "\n".join(map(wrap_line, ["", *lines], lines))


def _print(console: "Console", text: str, style: str | None = None) -> None:
    text = printable(text)
    if console.is_terminal:
        text = wrap(text, console.width)
    console.print(text, style=style, soft_wrap=True)


def say(message: str, style: str | None = None) -> None:
    _print(_console(stderr=True), message, style)


def warn(message: str) -> None:
    say(f"note: {message}", "yellow")


def show(result: Printable) -> None:
    """Print a result on stdout."""
    console = _console(stderr=False)
    if isinstance(result, str):
        _print(console, result)
    elif console.is_terminal:
        console.print(result)
    else:
        for line in console.render_lines(result, pad=False):
            print("".join(segment.text for segment in line).rstrip())


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """Exit quietly on a broken pipe, as other tools do once `| head` has read enough."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # Python flushes both again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(128 + signal.SIGPIPE)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """Lay out rows without splitting a word. If they cannot fit, each row becomes a paragraph."""
    from rich.table import Table

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = _column_widths([columns, *cells], _console(stderr=False).width)
    result = Table(box=None, pad_edge=False, show_header=bool(widths and any(columns)))
    if widths:
        for column, width in zip(columns, widths, strict=True):
            result.add_column(column, overflow="fold", width=width)
        for row in cells:
            result.add_row(*row)
        return result
    result.add_column(overflow="fold")
    for first, *rest in cells:
        named = zip(columns[1:], rest, strict=True)
        lines = (f"{name}: {cell}" if name else cell for name, cell in named if cell)
        paragraph = "\n".join([first, textwrap.indent("\n".join(lines), "  ")])
        result.add_row(wrap(paragraph, _console(stderr=False).width))
    return result


def _column_widths(rows: Sequence[Sequence[str]], room: int) -> list[int] | None:
    """Narrow the widest columns until all fit, but none below its longest word."""
    texts = ["\n".join(column) for column in zip(*rows, strict=True)]
    widths = [max(map(len, text.split("\n"))) for text in texts]
    least = [max(map(len, text.split()), default=0) for text in texts]
    # Prose in a column that is one word wide is as hard to read as split words.
    least = [max(word, min(width, 16)) for word, width in zip(least, widths, strict=True)]
    room -= COLUMN_GAP * (len(texts) - 1)
    if sum(least) > room:
        return None
    widths = [min(width, room) for width in widths]
    while sum(widths) > room:
        spare = (number for number, width in enumerate(widths) if width > least[number])
        widths[max(spare, key=widths.__getitem__)] -= 1
    return widths


def size(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {int(seconds) % 60:02} s"


def rough_duration(seconds: float) -> str:
    """Format an estimate, with no more digits than it deserves."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


@cache
def _bars() -> "Progress":
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    label = TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold"))
    count = TextColumn("{task.fields[n]}", markup=False)
    columns = (SpinnerColumn(), label, BarColumn(16), count, TimeElapsedColumn())
    return Progress(*columns, console=_console(stderr=True), transient=True, redirect_stdout=False)


@contextmanager
def progress(label: str, unit: str = "files") -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (done, total): a live bar on a terminal, an occasional line elsewhere."""

    def count(done: int, total: int) -> str:
        return f"{size(done)} of {size(total)}" if unit == "bytes" else f"{done}/{total} {unit}"

    if not _console(stderr=True).is_terminal:
        say(label)
        last_logged = time.monotonic()

        def log(done: int, total: int) -> None:
            nonlocal last_logged
            if time.monotonic() - last_logged >= LOG_INTERVAL_SECONDS:
                last_logged = time.monotonic()
                say(f"{label}: {count(done, total)}")

        yield log
        return
    with _bars_lock:
        bars = _bars()
        bars.start()
        task = bars.add_task(printable(label), total=None, n="")
    try:
        yield lambda done, total: bars.update(
            task, completed=done, total=total, n=count(done, total)
        )
    finally:
        with _bars_lock:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()
