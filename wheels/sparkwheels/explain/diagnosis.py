"""Explains one log, or several nodes' logs together."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sparkwheels.explain import unknown
from sparkwheels.explain.finding import LogFinding
from sparkwheels.explain.log import blocks
from sparkwheels.explain.run import Run
from sparkwheels.explain.signatures import Match, Rank
from sparkwheels.util.errors import BadInput

Log = Path | str | io.BufferedReader
"""A log's file, its text, or an open stream of it."""


class Diagnosis(NamedTuple):
    finding: LogFinding | None  # Why the run failed.
    survived: LogFinding | None = None  # An earlier error, which the run got past.


def explain(stream: io.BufferedReader) -> LogFinding | None:
    """Return why the run in this log failed, or None if the log does not tell."""
    return diagnose(stream).finding


def explain_file(path: Path) -> LogFinding | None:
    """Return why the run in this log file failed, or None if the log does not tell."""
    return diagnose(path).finding


def explain_nodes(logs: Mapping[str, Log]) -> LogFinding | None:
    """Return the failure that came first on any node. `logs` has each node's log by its name."""
    runs = {node: _read(log) for node, log in logs.items()}
    matches = {node: match for node, run in runs.items() if (match := run.best())}
    if not matches:
        return None
    node = _first_to_fail(matches)
    finding = matches[node].finding()
    # Ray copies the workers' lines into the head's log, each with its own node's address.
    name = finding.node if "ip=" in matches[node].line.prefix else node
    next_step = finding.next_step
    silent = [other for other in logs if other not in matches]
    if silent and matches[node].signature.blames_peer:
        next_step = f"Look at {', '.join(silent)} first, whose log shows no error. {next_step}"
    return finding.model_copy(update={"node": name, "next_step": next_step})


def diagnose(log: Log) -> Diagnosis:
    run = _read(log)
    best, survived = run.best(), run.survived
    if best and survived and best.signature.name == survived.signature.name:
        survived = None
    finding = best.finding() if best else None
    behind = run.cause_behind(best) if best and best.rank is Rank.VERDICT else None
    if finding and behind:
        cause = f"{finding.cause} Line {behind.number} tells more: {behind.finding().cause}"
        finding = finding.model_copy(update={"cause": cause})
    return Diagnosis(finding, survived.finding() if survived else None)


def _read(log: Log) -> Run:
    if isinstance(log, str):
        return _read(io.BufferedReader(io.BytesIO(log.encode(errors="replace"))))
    if isinstance(log, Path):
        try:
            with log.open("rb") as file:
                return _read(file)
        except OSError as error:
            hint = "Name a log file that you can read."
            raise BadInput(f"{log}: {error.strerror}", hint) from error
    run = Run()
    for block in blocks(log):
        run.read(block)
    return run


def _first_to_fail(matches: Mapping[str, Match]) -> str:
    """Choose among the nodes with the strongest evidence: by time, if they all give one."""
    strongest = min(map(_strength, matches.values()))
    times = {node: m.time for node, m in matches.items() if _strength(m) == strongest}
    if all(times.values()):
        return min(times, key=lambda node: (times[node], matches[node].rank))
    return min(times, key=lambda node: matches[node].rank)


def _strength(match: Match) -> int:
    """Order a node's own errors before those that another node's failure can bring about."""
    is_error = match.rank <= Rank.CAUSE or match.signature.name == unknown.NAME
    return Rank.VERDICT if is_error and not match.signature.blames_peer else match.rank
