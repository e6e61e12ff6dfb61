"""Make the commands in a hint ready to paste, so that they aim where the user's command did."""

import os
import re
import shlex
from collections.abc import Mapping

LAUNCHER_VARIABLE = "SPARKWHEELS_LAUNCHER"  # ./run sets it, for users who have no `sparkwheels`.
REPEATED_FLAGS = ("profile", "engine", "platform")
# A task where a hint tells the user to run it, with the words that follow it there.
_MENTION = re.compile(
    r"(?P<lead>\bsparkwheels |`(?!sparkwheels )|\b[Rr]un |\bwith )"
    r"(?P<task>[a-z]+(?:\.[a-z]+)?)\b(?=(?P<rest>[^`\n]*))"
)

flags_by_task: dict[str, set[str]] = {}
given_flags: dict[str, str] = {}


def launcher() -> str:
    """Return the words with which this user starts sparkwheels."""
    return os.environ.get(LAUNCHER_VARIABLE) or "sparkwheels"


def remember(values: Mapping[str, object], defaults: Mapping[str, object]) -> None:
    """Note which of the flags that hints repeat the user gave to this task."""
    given_flags.clear()
    for flag in REPEATED_FLAGS:
        if values.get(flag) not in (None, "", defaults.get(flag)):
            given_flags[flag] = str(values[flag])


def with_user_flags(text: str) -> str:
    """Add the user's own flags to each task that `text` tells them to run."""
    return _MENTION.sub(_complete, text)


def _complete(mention: re.Match[str]) -> str:
    lead, task = mention["lead"], mention["task"]
    if (lead, task) == ("sparkwheels ", "help"):
        return f"{launcher()} help"
    if task not in flags_by_task or ("." not in task and lead != "sparkwheels "):
        return mention[0]
    words = [task]
    for flag, value in given_flags.items():
        if flag in flags_by_task[task] and f"--{flag}" not in mention["rest"]:
            words += [f"--{flag}", value]
    if lead == "sparkwheels ":
        lead = f"{launcher()} "
    return lead + shlex.join(words)
