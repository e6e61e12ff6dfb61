"""Turn a plain function into an Invoke task. This is the one place that renders errors."""

import atexit
import gc
import inspect
import json
import logging
import os
import select
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from itertools import takewhile
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from sparkwheels.cli import command_line, hints
from sparkwheels.util import console
from sparkwheels.util.errors import Failure
from sparkwheels.util.urls import hide_passwords

DEFAULT_PROFILE = "spark"  # As a parameter's default, it gives way to the user's own default.
HELP_FLAGS = ("--help", "-h")
COMMON_HELP = {
    "profile": f"The profile (default: SPARKWHEELS_PROFILE, the stored one, or {DEFAULT_PROFILE}).",
    "engine": "auto, docker, podman or host.",
    "platform": "linux/arm64 or linux/amd64 (default: this machine's).",
    "offline": "Use only what the vault already holds.",
    "release": "A release's id (default: the profile's promoted release).",
    "json": "Print one JSON document on stdout.",
    "debug": "Log every command and request, and show the traceback of an error.",
}

_tasks_with_remainder: set[str] = set()
given_words: list[str] = []  # The running task and its flags, spelt out for another process.


@dataclass(frozen=True)
class Outcome:
    """A task's result, for programs (`data`) and for people (`text`)."""

    data: object
    text: list[console.Printable]
    ok: bool = True


class _Task(Task[Any]):
    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        """Return the task's flags. Invoke's own method uses up their help texts."""
        texts = dict(self.help)
        arguments = super().get_arguments(ignore_unknown_help)
        self.help = texts
        return arguments


class _DebugOutput(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(console.printable(record.getMessage()), file=sys.stderr)


def command(name: str, /, **flag_help: str) -> Callable[[Callable[..., Outcome]], Task[Any]]:
    """Make a task whose flags are the function's parameters, plus --json and --debug.

    A parameter whose default is a tuple is a flag that can be repeated. One named `remainder` is no
    flag: it gets the words after `--`. One whose type is a dataclass stands for a flag for each of
    its fields, so that tasks can share flags. `Annotated` can give a field its help text.
    """

    def decorate(function: Callable[..., Outcome]) -> Task[Any]:
        parameters = {parameter.name: parameter for parameter in _flags_of(function)}
        wants_remainder = parameters.pop("remainder", None) is not None
        if wants_remainder:
            _tasks_with_remainder.add(name)
        repeatable = [key for key, value in parameters.items() if value.default == ()]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        # Given a tuple for a default, Invoke would split a value into its letters.
        defaults = {key: None if key in repeatable else p.default for key, p in parameters.items()}
        needs_profile = defaults.get("profile") == DEFAULT_PROFILE
        if needs_profile:
            defaults["profile"] = ""
        positional = [key for key, value in defaults.items() if value is inspect.Parameter.empty]
        hints.flags_by_task[name] = set(parameters)
        flags = [
            *(inspect.Parameter(key, kind, default=value) for key, value in defaults.items()),
            *(inspect.Parameter(key, kind, default=False) for key in ("json", "debug")),
        ]

        def work(context: Context, given: dict[str, Any]) -> Outcome:
            if context.config.run.dry:  # Invoke's settings can ask for this, too.
                raise command_line.unknown_flag(name, "--dry", parameters)
            command_line.refuse_ignored_words(name, parameters, _tasks_with_remainder)
            for word in (str(given.get(key)) for key in positional):
                if word.startswith("-") and word != "-":
                    raise command_line.unknown_flag(name, word, parameters)
            given |= {key: tuple(given.get(key) or ()) for key in repeatable}
            if wants_remainder:
                given["remainder"] = _words_after_dashes()
            hints.remember(given, defaults)
            if needs_profile and not given.get("profile"):
                from sparkwheels.profile.defaults import default_profile

                given["profile"] = default_profile()
            given_words[:] = [name, *_as_words(given, defaults)]
            for key, group in _groups_of(function).items():
                own = given.keys() & {field.name for field in fields(group)}
                given[key] = group(**{flag: given.pop(flag) for flag in own})
            return function(**given)

        def body(context: Context, json: bool = False, debug: bool = False, **given: Any) -> None:
            with console.reader_may_leave():
                # Invoke takes any word for a missing positional argument, even this one.
                if any(given.get(key) in HELP_FLAGS for key in positional):
                    _show_help(name)
                _finish(
                    lambda: work(context, given), as_json=json, debug=debug or _has_short_debug()
                )

        body.__doc__ = function.__doc__
        body.__name__ = function.__name__
        signature = inspect.Signature([inspect.Parameter("context", kind), *flags])
        setattr(body, "__signature__", signature)  # noqa: B010
        known = COMMON_HELP | flag_help | _annotated_help(parameters.values())
        texts = {flag.name: known[flag.name] for flag in flags}
        return _Task(body, name, help=texts, auto_shortflags=False, iterable=repeatable)

    return decorate


@cache
def _parameters_of(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def _groups_of(function: Callable[..., object]) -> dict[str, Any]:
    """Return the dataclasses of flags that a function takes, by its names for them."""
    parameters = _parameters_of(function).values()
    return {each.name: each.annotation for each in parameters if is_dataclass(each.annotation)}


def _flags_of(function: Callable[..., object]) -> Iterator[inspect.Parameter]:
    """Yield a function's parameters, with each dataclass replaced by its fields."""
    groups = _groups_of(function)
    for name, parameter in _parameters_of(function).items():
        yield from _flags_of(groups[name]) if name in groups else [parameter]


def _annotated_help(flags: Iterable[inspect.Parameter]) -> dict[str, str]:
    return {f.name: text for f in flags for text in getattr(f.annotation, "__metadata__", ())}


def _as_words(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[str]:
    """Yield the flags that would give a task these values."""
    for key, value in given.items():
        flag = key.replace("_", "-")
        if key not in defaults or value == defaults[key]:
            continue
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            values = value if isinstance(value, tuple) else [value]
            yield from (f"--{flag}={each}" for each in values)


def _has_short_debug() -> bool:
    """Say whether Invoke's -d is among the flags. After a task's name, Invoke ignores it."""
    return "-d" in takewhile(lambda word: word != "--", sys.argv)


def _show_help(task: str) -> None:
    from sparkwheels.cli import main

    sys.argv[1:] = ["--help", task]
    main()


def _words_after_dashes() -> tuple[str, ...]:
    # Invoke joins these words with spaces, which loses the user's quoting.
    return tuple(sys.argv[sys.argv.index("--") + 1 :]) if "--" in sys.argv else ()


def _finish(work: Callable[[], Outcome], *, as_json: bool, debug: bool) -> None:
    atexit.register(gc.freeze)  # The last collection would only delay the exit.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    if debug:
        log = logging.getLogger("sparkwheels")
        log.setLevel(logging.DEBUG)
        sys.excepthook = _show_traceback
        log.handlers, log.propagate = [_DebugOutput()], False
    # A closed terminal or a `kill` cleans up just as Ctrl-C does, unless nohup said otherwise.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        outcome = work()
    except KeyboardInterrupt:
        raise Exit("Interrupted.", code=130) from None
    except Exception as error:
        if debug or _has_lost_reader(error):
            raise
        failure = _as_failure(error)
        console.say(f"error: {failure.message}", "red")
        hint = failure.hint and hints.with_user_flags(failure.hint)
        if hint:
            console.say(hint)
        if as_json:
            _print_json({"error": failure.message, "hint": hint})
        raise Exit(code=failure.exit_status) from None
    if as_json:
        _print_json(outcome.data)
    else:
        for part in outcome.text:
            console.show(part)
    if not outcome.ok:
        raise Exit(code=1)


def _show_traceback(_: object, error: BaseException, __: object) -> None:
    print(console.printable("".join(traceback.format_exception(error))), end="", file=sys.stderr)


def _print_json(data: object) -> None:
    print(hide_passwords(json.dumps(data, indent=2, default=str)))


def _has_lost_reader(error: Exception) -> bool:
    """Say whether this is a write to our own closed output, and not to another pipe."""
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, select.POLLERR)
    return isinstance(error, BrokenPipeError) and bool(outputs.poll(0))


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, OSError):
        return Failure(str(error), "Check that path's permissions and its disk's free space.")
    return Failure(f"{type(error).__name__}: {error}", "This is a bug; --debug shows where.")
