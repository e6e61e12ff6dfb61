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
from itertools import zip_longest
from typing import TYPE_CHECKING, TypeAlias

from sparkwheels.util.urls import hide_passwords

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress
    from rich.text import Text

Printable: TypeAlias = "str | Text"  # Prose, or a `table`.

LOG_INTERVAL_SECONDS = 30
# A pipe gets whole lines, unless this says that they will be shown on a terminal later.
WIDTH_VARIABLE = "SPARKWHEELS_LOG_WIDTH"
COLUMN_GAP = "  "
NARROWEST_PROSE = 16  # A column that is one word wide is as hard to read as split words.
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
        console.width = int(os.environ.get(WIDTH_VARIABLE, 1000))
    return console


def printable(text: str) -> str:
    """Make text safe to show: drop colours and passwords, and spell out control characters."""
    plain = _COLOUR.sub("", text).replace("\r\n", "\n")
    return hide_passwords(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], plain))


def wrap(text: str, width: int) -> str:
    """Break long lines. Commands, paths and anything in backticks stay whole, to be copied."""

    def wrap_line(previous: str, line: str) -> str:
        is_continued = previous.endswith("\\") or line.endswith("\\")
        if len(line) <= width or is_continued or _TO_COPY.match(line):
            return line
        glued = re.sub(r"`[^`]*`", lambda span: span[0].replace(" ", "\0"), line)
        indent = line.removesuffix(line.lstrip())
        indent += "# " if line.lstrip().startswith("# ") else ""  # A comment stays one.
        may_split = not re.search("[/`]", max(glued.split(" "), key=len))
        return textwrap.fill(
            glued,
            width,
            subsequent_indent=indent,
            break_long_words=may_split,
            break_on_hyphens=False,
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
    else:
        console.print(result, soft_wrap=True)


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


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> "Text":
    """Lay out rows without splitting a word. If they cannot fit, each row becomes a paragraph."""
    from rich.text import Text

    room = _console(stderr=False).width
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = _column_widths([columns, *cells], room)
    if widths is None:
        return Text("\n".join(line for row in cells for line in _paragraph(columns, row, room)))
    header = [Text(line, "bold") for line in _row_lines(columns, widths, room)]
    body = [Text(line) for row in cells for line in _row_lines(row, widths, room)]
    return Text("\n").join([*header, *body])


def _column_widths(rows: Sequence[Sequence[str]], room: int) -> list[int] | None:
    """Narrow the widest columns until all fit. Only the last may be narrower than a word in it."""
    texts = ["\n".join(column) for column in zip(*rows, strict=True)]
    widths = [min(room, max(map(len, text.split("\n")))) for text in texts]
    least = [
        max(_longest_word(text), min(width, NARROWEST_PROSE))
        for text, width in zip(texts, widths, strict=True)
    ]
    room -= len(COLUMN_GAP) * (len(texts) - 1)
    if sum(least) > room:
        least[-1] = min(widths[-1], NARROWEST_PROSE)
    if sum(least) > room:
        return None
    while sum(widths) > room:
        spare = (number for number, width in enumerate(widths) if width > least[number])
        widths[max(spare, key=widths.__getitem__)] -= 1
    return widths


def _row_lines(row: Sequence[str], widths: Sequence[int], room: int) -> list[str]:
    """Lay out one row. A last cell with a word too long for its column goes below the row."""
    if _longest_word(row[-1]) > widths[-1]:
        return [*_row_lines([*row[:-1], ""], widths, room), *_cell_lines(row[-1], room, "  ")]
    lines = zip_longest(*map(_cell_lines, row, widths), fillvalue="")
    return [COLUMN_GAP.join(map(str.ljust, line, widths)).rstrip() for line in lines]


def _paragraph(columns: Sequence[str], row: Sequence[str], room: int) -> list[str]:
    lines = _cell_lines(row[0], room)
    for name, cell in zip(columns[1:], row[1:], strict=True):
        lines += _cell_lines(f"{name}: {cell}" if name and cell else cell, room, "  ")
    return lines


def _cell_lines(text: str, width: int, indent: str = "") -> list[str]:
    wrapper = textwrap.TextWrapper(width, indent, indent, break_on_hyphens=False)
    return [part for line in text.splitlines() for part in wrapper.wrap(line)]


def _longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0)


def listing(items: Iterable[str], most: int = 5, separator: str = ", ") -> str:
    """Join the first few items, and count the rest."""
    words = list(items)
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return separator.join(words[:most]) + more


def shorten(name: str, width: int) -> str:
    """Cut the middle out of a name that is too long."""
    half = (width - len("...")) // 2
    return name if len(name) <= width else f"{name[:half]}...{name[-half:]}"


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
