"""The versions of vLLM on which `nox -s upstream` has passed. Only this file states them."""

from packaging.version import Version

OLDEST, NEWEST = (0, 34), (0, 36)
TESTED = "vLLM {}.{} to {}.{}".format(*OLDEST, *NEWEST)


def untested_note(version: str) -> str:
    """Return a note for a vLLM outside the tested range, and "" for one inside it."""
    parsed = Version(version)
    if OLDEST <= (parsed.major, parsed.minor) <= NEWEST:
        return ""
    return f"models.check and @serving were tested with {TESTED}, not with {parsed.public}"
