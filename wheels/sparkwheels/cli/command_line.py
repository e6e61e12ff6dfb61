"""Refuse the words on a command line that Invoke would accept and then ignore."""

import sys
from collections.abc import Collection
from itertools import pairwise

from invoke.exceptions import ParseError
from invoke.parser.context import ParserContext
from invoke.parser.parser import Parser
from invoke.program import Program

from sparkwheels.util.errors import BadInput

# Invoke's own flags for the shell commands that it runs. Our tasks run none through it.
SHELL_FLAGS = (
    *("dry", "echo", "hide", "pty", "warn-only"),
    *("command-timeout", "prompt-for-sudo-password"),
)
# Invoke acts on these only before a task's name, or only with --list.
TASKLESS_FLAGS = ("version", "print-completion-script", "list-format", "list-depth")
REHEARSAL_FLAGS = ("dry_run", "print")
ATTACH = "wheels.attach"


def parser_for(words: Collection[str], program: Program) -> Parser:
    """Return a parser that knows only the tasks among these words. Invoke copies all it knows."""
    from sparkwheels.cli import namespace

    named = namespace.task_names.keys() & words
    tasks = [ParserContext(name, args=namespace[name].get_arguments()) for name in named]
    return Parser(tasks, program.initial_context)


def refuse_ignored_words(
    task: str, flags: Collection[str], tasks_with_remainder: Collection[str]
) -> None:
    """Check the whole command line, before the first task on it does anything."""
    words = sys.argv[1:]
    if task not in words or len(words) == 1:  # It was called from Python, or has no flag.
        return
    try:
        core, *tasks = parser_for(words, Program()).parse_argv(words)
    except ParseError:  # It names a task from the user's own tasks.py.
        return
    for name in (*SHELL_FLAGS, *TASKLESS_FLAGS):
        if core.args[name].got_value:
            raise unknown_flag(task, f"--{name}", flags)
    names = [context.name for context in tasks]
    if "--" in words[:-1] and not any(name in tasks_with_remainder for name in names):
        raise BadInput(f"{task} takes no words after `--`", f"See `sparkwheels help {task}`.")
    for context, following in pairwise(tasks):
        is_detached = "detach" in context.args and context.args["detach"].value
        if is_detached and following.name != ATTACH:
            message = f"{following.name} would run before the detached build has ended"
            raise BadInput(message, f"Put {ATTACH} between them.")


def unknown_flag(task: str, word: str, flags: Collection[str]) -> BadInput:
    hint = f"See `sparkwheels help {task}`."
    rehearsals = [flag.replace("_", "-") for flag in REHEARSAL_FLAGS if flag in flags]
    if word == "--dry" and rehearsals:
        hint = f"To see what it would do, use --{rehearsals[0]}."
    return BadInput(f"{task} has no flag {word}; nothing was done", hint)
