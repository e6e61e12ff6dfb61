"""The tasks. Each is a few lines long and imports its stage only when it runs."""

import re
import sys
from importlib import import_module
from pkgutil import iter_modules

from invoke.collection import Collection
from invoke.exceptions import Exit, ParseError
from invoke.parser.parser import Parser
from invoke.program import Program
from invoke.tasks import Task

from sparkwheels.cli import help, hints
from sparkwheels.cli.command_line import parser_for
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, suggest


def _collect() -> Collection:
    """File every task of this package under its dotted name."""
    root = Collection()
    for module in iter_modules(__path__, f"{__name__}."):
        for task in vars(import_module(module.name)).values():
            if isinstance(task, Task):
                group, _, name = task.name.rpartition(".")
                if group and group not in root.collections:
                    root.add_collection(Collection(group))
                (root.collections[group] if group else root).add_task(task, name)
    return root


namespace = _collect()


class _Program(Program):
    """Invoke's program, with our own help, suggestions and completion."""

    def parse_core(self, argv: list[str] | None) -> None:
        name, *words = argv or sys.argv
        if words[:1] == ["help"]:
            words[0] = "--help"
        elif words[:1] and words[0] in help.SUBJECTS and words[1:] in ([], ["--help"], ["-h"]):
            words = ["--help", words[0]]
        writes_no_bytecode = sys.dont_write_bytecode
        super().parse_core([name, *words])
        sys.dont_write_bytecode = writes_no_bytecode  # Invoke would compile our stages every run.

    def _make_parser(self) -> Parser:
        is_completing = self.args.complete.value
        return super()._make_parser() if is_completing else parser_for(self.argv, self)

    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except ParseError as error:
            raise self._explained(error) from None

    def _explained(self, error: ParseError) -> Exit:
        """Put one of the parser's errors into our own words."""
        message, task = str(error), error.context and error.context.name
        hint = f"See `{hints.launcher()} help{f' {task}' if task else ''}`."
        if unknown := re.fullmatch(r"No idea what '(.*)' is!", message, re.DOTALL):
            if not unknown[1].startswith("-"):
                return self._no_task(unknown[1])
            message = f"{task or 'sparkwheels'} has no flag {unknown[1]}"
            if task and error.context:
                hint = suggest(unknown[1], error.context.flag_names())
        elif flag := re.match(r"Flag <Argument: ([\w-]+).* needed value", message):
            message = f"--{flag[1].replace('_', '-')} needs a value"
        elif missing := re.search(r"positional arguments: '(\w+)'", message):
            message = f"{task} needs a {missing[1].upper()}"
        return _bad_input(message, hint)

    def parse_cleanup(self) -> None:
        topic = self.args.help.value
        if isinstance(topic, str) and topic not in namespace.task_names:
            if topic not in help.SUBJECTS:
                raise self._no_task(topic)
            print(help.subject_help(namespace, topic))
            raise Exit
        if self.args.complete.value:
            from sparkwheels.cli.completion import values_after

            if (values := values_after(self.core.remainder.split())) is not None:
                print(*values, sep="\n")
                raise Exit
        self.args["prompt-for-sudo-password"].value = False  # The task will refuse it.
        super().parse_cleanup()

    def _no_task(self, word: str) -> Exit:
        words = self.argv[self.argv.index(word) :] if word in self.argv else [word]
        return _bad_input(f"there is no task {word!r}", help.suggest_task(namespace, words))

    def print_help(self) -> None:
        print(help.overview(namespace))

    def print_task_help(self, name: str) -> None:
        print(help.task_help(namespace, name))

    def print_version(self) -> None:
        from importlib.metadata import version

        print("sparkwheels", version("sparkwheels"))


def _bad_input(message: str, hint: str) -> Exit:
    console.say(f"error: {message}", "red")
    console.say(hint)
    return Exit(code=BadInput.exit_status)


def main() -> None:
    with console.reader_may_leave():
        name = "sparkwheels"
        _Program(namespace=namespace, name=name, binary=name, binary_names=[name]).run()
