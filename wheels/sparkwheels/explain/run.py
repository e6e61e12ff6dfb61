"""Follows a run through its log, and keeps apart what it survived and what it did not."""

import re
from dataclasses import replace

from sparkwheels.explain import milestones, tracebacks, unknown
from sparkwheels.explain.line import Line
from sparkwheels.explain.log import Block, LogSpan
from sparkwheels.explain.signatures import Match, Rank, Signature, signatures

WORDS = re.compile(r"[A-Za-z]{3}")
PROMPT = re.compile(r"\S+@\S+:\S*[$#]")


class Run:
    """The state of one run. Call `read` for each block of its log, and then `best`."""

    def __init__(self) -> None:
        self.survived: Match | None = None  # The latest known error that the run got past.
        # The first match of each signature since the last progress.
        self._matches: dict[str, Match] = {}
        self._excused: set[str] = set()  # The signatures whose warnings are expected in this log.
        self._exception: Match | None = None
        self._earlier_run: Match | None = None
        self._dying = False
        self._exception_is_final = False
        self._block: Block | None = None
        self._candidates: list[Signature] = []  # Those with a needle in the present block.

    def read(self, block: Block) -> None:
        self._block = block
        self._candidates = [
            signature
            for signature in signatures()
            if any(map(block.positions, (*signature.needles, *signature.cleared_by)))
        ]
        self._excused |= {s.name for s in signatures() if any(map(block.positions, s.excused_by))}
        span = LogSpan(block, block.start, block.end)
        events = [(line, self._launched) for line in milestones.LAUNCHED.lines_in(span)]
        events += [(line, self._started) for line in milestones.STARTED.lines_in(span)]
        for line, handle in sorted(events, key=lambda event: event[0].start):
            before, span = span.split(line)
            self._follow(before)
            handle()
        self._follow(span)

    def best(self) -> Match | None:
        """Return the earliest match of the best rank."""
        return self._best_of(self._ending(), self._earlier_run)

    def cause_behind(self, verdict: Match) -> Match | None:
        """Return the known failure, if any, that came before one of our scripts gave up."""
        causes = (match for match in self._matches.values() if match.rank is Rank.CAUSE)
        earlier = (match for match in causes if match.number < verdict.number)
        return min(earlier, key=lambda match: match.number, default=None)

    def _launched(self) -> None:
        failure = self._best_of()
        if failure and (self._dying or failure.rank <= Rank.CAUSE):
            self._earlier_run = replace(failure, rank=max(failure.rank, Rank.EARLIER_RUN))
            self._matches.clear()
        self._exception = None
        self._dying = self._exception_is_final = False

    def _started(self) -> None:
        self._progressed()
        if self._earlier_run and not self.survived:
            self.survived = self._earlier_run
        self._earlier_run = None
        self._dying = self._exception_is_final = False

    def _progressed(self) -> None:
        past = [match for match in self._matches.values() if not match.signature.lasting]
        if errors := [match for match in past if match.signature.rank <= Rank.SYMPTOM]:
            self.survived = min(errors, key=lambda match: match.rank)
        for match in past:
            del self._matches[match.signature.name]
        self._exception = None

    def _follow(self, span: LogSpan) -> None:
        """Read a stretch of the log in which no run was launched or completed its start-up."""
        if not self._dying:
            death = self._first_sign_of_death(span)
            alive, span = span.split(death) if death else (span, span)
            if progress := next(milestones.PROGRESS.lines_in(alive, backwards=True), None):
                past, alive = alive.split(progress)
                self._find_signatures(past)
                self._progressed()
            self._find_signatures(alive)
            self._find_exception(alive)
            if not death:
                return
            self._dying = True
        self._find_signatures(span)
        self._find_exception(span)

    def _first_sign_of_death(self, span: LogSpan) -> Line | None:
        fatal = (signature.first_in(span) for signature in self._candidates if signature.fatal)
        lines = [match.line for match in fatal if match and match.rank != Rank.WARNING]
        if announced := next(milestones.DYING.lines_in(span), None):
            lines.append(announced)
        return min(lines, key=lambda line: line.start, default=None)

    def _find_signatures(self, span: LogSpan) -> None:
        for signature in self._candidates:
            rest = span
            if cleared := next(span.lines_with(signature.cleared_by, backwards=True), None):
                self._matches.pop(signature.name, None)
                rest = span._replace(start=cleared.end)
            # A warning or a harmless line gives way to a later, plain error of the same kind.
            held = self._matches.get(signature.name)
            if held and held.rank == signature.rank:
                continue
            for line in rest.lines_with(signature.needles):
                match = signature.match(span.block, line)
                if match and match.rank >= Rank.WARNING and signature.name in self._excused:
                    continue
                if match and (not held or match.rank < held.rank):
                    held = self._matches[signature.name] = match
                    if match.rank == signature.rank or signature.lasting:
                        break

    def _find_exception(self, span: LogSpan) -> None:
        """Keep the last unknown exception, or the first one after the run began to die."""
        if self._exception_is_final:
            return
        block = span.block
        for line in tracebacks.exceptions(span, backwards=not self._dying):
            known = (each.match(block, line) for each in self._candidates)
            ranks = [match.rank for match in known if match]
            if not ranks:
                self._exception = unknown.match_exception(block, line)
            elif min(ranks) <= Rank.SYMPTOM:
                self._exception = None  # The run went on to this known error.
            elif not self._dying:
                continue
            self._exception_is_final = self._dying
            return

    def _ending(self) -> Match | None:
        """Match the log's last line against the places where runs are known to stop."""
        if not self._block or self._dying:
            return None
        block = self._block
        lines = block.before(block.end)
        last = next((x for x in lines if WORDS.search(x.text) and not PROMPT.search(x.text)), None)
        if last is None:
            return None
        endings = (each.match(block, last) for each in signatures() if each.rank is Rank.ENDING)
        return next(filter(None, endings), None)

    def _best_of(self, *others: Match | None) -> Match | None:
        # In the signatures' own order, which settles a tie.
        found = (self._matches.get(signature.name) for signature in signatures())
        matches = [match for match in (*found, self._exception, *others) if match]
        errors = {match.signature.name for match in matches if match.rank < Rank.REMARK}
        matches = [match for match in matches if errors.isdisjoint(match.signature.yields_to)]
        return min(matches, key=lambda match: (match.rank, match.number), default=None)
