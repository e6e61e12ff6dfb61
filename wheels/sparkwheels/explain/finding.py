"""What `explain` answers."""

from sparkwheels.util.frozen import Frozen


class LogFinding(Frozen):
    signature: str
    line: int
    evidence: str
    cause: str
    next_step: str
    node: str | None = None  # Where it happened, if the logs tell.

    def describe(self) -> str:
        """Return the finding as a person reads it."""
        place = f"Line {self.line}, from {self.node}" if self.node else f"Line {self.line}"
        return f"{place}:\n{self.evidence}\n\nCause: {self.cause}\nNext: {self.next_step}"
