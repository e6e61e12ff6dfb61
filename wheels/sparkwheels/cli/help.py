"""What `sparkwheels help` prints, and what is suggested for a word that is no task."""

import inspect
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from invoke.collection import Collection
from invoke.parser.argument import Argument

from sparkwheels.cli import hints

FIRST_STEPS = (
    ("wheels.all --profile quick", "Build, prove and publish, in minutes"),
    ("models.serve first-try --profile quick", "Serve a small model from that"),
    ("wheels.plan", "Say what a full build would take"),
    ("doctor", "Check this machine"),
)
# In the order in which a user meets them. A task with no dot in its name comes last.
SUBJECTS = {
    "wheels": "Build wheels",
    "models": "Check and serve models",
    "image": "Make and run images",
    "index": "Share releases",
    "profiles": "Choose a profile",
    "pins": "Move to newer sources",
    "patches": "Change the sources",
    "sources": "Build without a network",
    "": "Set up, and find faults",
}
MOST_COLUMNS = 100


def overview(tasks: Collection) -> str:
    lines = ["Build, prove and serve vLLM wheels for the NVIDIA DGX Spark.", ""]
    lines += [f"Usage: {hints.launcher()} TASK [FLAGS]", "", "Start with one of these tasks:"]
    lines += _columns(FIRST_STEPS)
    for subject, title in SUBJECTS.items():
        lines += ["", f"{title}:", *_fill("  ".join(tasks_of(tasks, subject)), "  ", "  ")]
    more = (
        ("help SUBJECT", "Describe its tasks, as in `help models`"),
        ("help TASK", "Describe a task's flags"),
        ("--list", "Describe every task"),
        ("--version", "Print the version"),
        ("--print-completion-script SHELL", "Print completion for bash, zsh or fish"),
    )
    return "\n".join([*lines, "", "In place of a task:", *_columns(more)])


def tasks_of(tasks: Collection, subject: str) -> list[str]:
    return sorted(name for name in tasks.task_names if name.rpartition(".")[0] == subject)


def subject_help(tasks: Collection, subject: str) -> str:
    rows = [(name, _summary(tasks, name)) for name in tasks_of(tasks, subject)]
    return "\n".join([f"{SUBJECTS[subject]}:", *_columns(rows)])


def task_help(tasks: Collection, name: str) -> str:
    arguments = tasks[name].get_arguments()
    positional = "".join(f" {spelling(each)}" for each in arguments if each.positional)
    rows = [(spelling(each, with_value=True), each.help or "") for each in arguments]
    usage = f"Usage: {hints.launcher()} {name}{positional} [FLAGS]"
    return "\n".join([*_fill(_summary(tasks, name)), "", usage, "", *_columns(rows)])


def spelling(argument: Argument, *, with_value: bool = False) -> str:
    name = argument.names[0]
    if argument.positional:
        return name.upper()
    if argument.default is True:
        return f"--[no-]{name}"
    return f"--{name} VALUE" if with_value and argument.takes_value else f"--{name}"


def suggest_task(tasks: Collection, words: Sequence[str]) -> str:
    """Return a hint for a command line whose first word is no task."""
    known = [name for subject in SUBJECTS for name in tasks_of(tasks, subject)]
    word, pair = words[0].lower(), ".".join(words[:2]).lower()
    if word in SUBJECTS:
        found = get_close_matches(pair, tasks_of(tasks, word), n=1, cutoff=0.8)
    elif "." in word:
        found = get_close_matches(word, known, n=1)
    else:
        verbs = get_close_matches(word, {name.rpartition(".")[2] for name in known}, n=1)
        found = [name for name in known if name.rpartition(".")[2] in verbs]
        found = found or get_close_matches(word, known, n=1)
    if found:
        return f"Did you mean {' or '.join(map(repr, found))}?"
    return f"`{hints.launcher()} help{f' {word}' if word in SUBJECTS else ''}` lists the tasks."


def _summary(tasks: Collection, name: str) -> str:
    return " ".join((inspect.getdoc(tasks[name]) or "").split())


def _columns(rows: Sequence[tuple[str, str]]) -> Iterable[str]:
    width = max(len(name) for name, _ in rows) + 2
    for name, text in rows:
        yield from _fill(text, f"  {name:{width}}", " " * (width + 2))


def _fill(text: str, first: str = "", later: str = "") -> list[str]:
    width = max(min(shutil.get_terminal_size().columns, MOST_COLUMNS), len(first) + 20)
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )
