"""Formats an audit's report for the terminal."""

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import PurePosixPath

from sparkwheels.audit.report import Library, Report, WheelReport, total
from sparkwheels.util import console

VERDICTS = ("native", "JIT", "too new", "unloadable")
NAME_WIDTH = 23  # With the counts, the table then fits 80 columns.
MAX_ROWS = 30  # A jit-cache has hundreds of modules; the findings name those that matter.


def render(report: Report) -> list[console.Printable]:
    """Return the report's tables, findings and verdict."""
    parts: list[console.Printable] = []
    for wheel in report.wheels:
        if not wheel.libraries:
            parts += [f"{wheel.name}: no device code", ""]
            continue
        for arch in report.arch:
            heading = f"{wheel.name} on {arch} with driver {report.driver}: kernels (fatbins)"
            table = _table(("library", *VERDICTS, "holds"), list(_library_rows(wheel, arch)))
            parts += [heading, table, ""]
    for arch in report.arch:
        if rows := list(_family_rows(report, arch)):
            parts += [_table((f"family on {arch}", *VERDICTS), rows), ""]
    parts += [f"note: {note}" for note in report.notes]
    for finding in report.findings:
        said = f"{finding.id}\n  {finding.message}"
        reason = finding.accepted
        parts.append(f"accepted {said}\n  Reason: {reason}" if reason else f"FAILED {said}")
    failed = sum(not finding.accepted for finding in report.findings)
    verdict = f"The audit failed, with {failed} finding{'s' * (failed > 1)}."
    parts.append("The audit passed." if report.ok else verdict)
    if report.driver_needed:
        parts.append(f"Driver {report.driver_needed} or newer loads all the code that fits.")
    return parts


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> console.Printable:
    """Make a table without the columns that have no count."""
    is_used = [set(cells) != {"-"} for cells in zip(*rows, strict=True)]
    kept = [list(compress(row, is_used)) for row in rows]
    return console.table(list(compress(columns, is_used)), kept)


def _library_rows(wheel: WheelReport, arch: str) -> Iterator[Sequence[str]]:
    libraries = [library for library in wheel.libraries if not library.loose]
    loose = [library for library in wheel.libraries if library.loose]
    if len(libraries) > MAX_ROWS:
        yield _row(f"{len(libraries):,} libraries", libraries, arch)
    else:
        yield from (_row(_short(library.path), [library], arch) for library in libraries)
    if loose:
        label = _short(loose[0].path) if len(loose) == 1 else f"{len(loose):,} loose files"
        yield _row(label, loose, arch)


def _short(path: str) -> str:
    """Shorten a long path to its file's name, and a long name to its two ends."""
    if len(path) <= NAME_WIDTH:
        return path
    return console.shorten(PurePosixPath(path).name.partition(".")[0], NAME_WIDTH)


def _row(label: str, libraries: Sequence[Library], arch: str) -> Sequence[str]:
    kernels = total(library.on[arch].kernels for library in libraries)
    fatbins = dict(total(library.on[arch].fatbins for library in libraries))
    cells = (f"{count:,} ({fatbins[key]:,})" if fatbins[key] else "-" for key, count in kernels)
    images = dict.fromkeys(name for library in libraries for name in library.compiled)
    return label, *cells, " ".join(images)


def _family_rows(report: Report, arch: str) -> Iterator[Sequence[str]]:
    loadings = [library.on[arch] for wheel in report.wheels for library in wheel.libraries]
    for name in sorted({name for on in loadings for name in on.families}):
        counts = total(on.families[name] for on in loadings if name in on.families)
        yield name, *(f"{count:,}" if count else "-" for _, count in counts)
