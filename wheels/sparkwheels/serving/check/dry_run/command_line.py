"""Have vLLM's own parser judge the flags and variables, and report every fault at once."""

import os
from argparse import Namespace
from contextlib import suppress
from difflib import get_close_matches
from importlib.metadata import entry_points
from typing import Any, NoReturn

from .answer import Answer, Remark
from .internals import Moved, find
from .report import describe

# Each names a file that the server finds in its image, where we do not look.
FILE_FLAGS = (
    "chat_template",
    "tool_parser_plugin",
    "reasoning_parser_plugin",
    "lora_modules",
    "middleware",
)


class RefusedFlag(Exception):
    pass


def load_plugins(answer: Answer) -> None:
    """Load vLLM's plugins, and note each that fails. vLLM would only log that, and go on."""
    allowed, installed = os.environ.get("VLLM_PLUGINS"), entry_points()
    groups = sorted(group for group in installed.groups if group.startswith("vllm."))
    for plugin in (each for group in groups for each in installed.select(group=group)):
        if allowed is not None and plugin.name not in allowed.split(","):
            continue
        try:
            plugin.load()
        except Exception as error:
            message = f"the plugin {plugin.name} failed to load: {describe(error)}"
            answer.warnings.append(Remark("plugin", message, plugin.name))
    register = find("load_plugins")
    try:
        register()
    except Exception as error:
        message = f"a plugin failed as it registered itself: {describe(error)}"
        answer.problems.append(Remark("plugin", message))


def check_variables(answer: Answer) -> None:
    """Note each VLLM_* variable that this vLLM lacks. It ignores most, and refuses a few."""
    known, removed = find("variables"), {}
    with suppress(Moved):  # Older versions refuse none.
        removed = find("removed_variables")
    for name in sorted(os.environ):
        if name in removed:
            message = f"{name} has been removed. {removed[name]}"
            answer.problems.append(Remark("variable", message, name))
            del os.environ[name]
        elif name.startswith("VLLM_") and name not in known:
            message = f"this vLLM has no variable {name}, so it has no effect"
            similar = _similar(name, known)
            answer.warnings.append(Remark("variable", message, name, similar))


def parse(arguments: list[str], answer: Answer) -> Namespace | None:
    """Return the parsed arguments less the unknown ones, or None if vLLM cannot parse them."""
    command = find("ServeCommand")()
    parser = command.subparser_init(find("ArgumentParser")(prog="vllm").add_subparsers())
    parse_known = parser.parse_known_args

    def tolerate_unknown(*args: Any, **kwargs: Any) -> tuple[Namespace, list[str]]:
        parsed, left_over = parse_known(*args, **kwargs)
        flags = [word.partition("=")[0] for word in left_over if word.startswith("-")]
        for word in flags or left_over:
            similar = _similar(word, parser._option_string_actions)
            answer.problems.append(Remark("flag", f"this vLLM has no flag {word}", word, similar))
        return parsed, []

    def refuse(message: str) -> NoReturn:
        raise RefusedFlag(message)

    parser.parse_known_args, parser.error = tolerate_unknown, refuse
    try:
        parsed: Namespace = parser.parse_args(arguments)
    except (RefusedFlag, ValueError) as error:
        answer.problems.append(Remark("flag", str(error)))
        return None
    parsed.model = parsed.model_tag or parsed.model
    _check_parsers(parsed, answer)
    _set_files_aside(parsed, answer)
    try:
        command.validate(parsed)
    except (TypeError, ValueError) as error:
        answer.problems.append(Remark("flag", describe(error)))
    return parsed


def _check_parsers(parsed: Namespace, answer: Answer) -> None:
    """Check the names of the tool and reasoning parsers, unless a plugin may bring them."""

    def is_known(flag: str, name: str, manager: Any) -> bool:
        known = manager.list_registered()
        if name not in known:
            message = f"{flag}: this vLLM has no parser {name!r}"
            answer.problems.append(Remark("flag", message, name, _similar(name, known)))
        return name in known

    if parsed.enable_auto_tool_choice and parsed.tool_call_parser and not parsed.tool_parser_plugin:
        is_known("--tool-call-parser", parsed.tool_call_parser, find("tool_parsers"))
    if parsed.reasoning_parser and (
        parsed.reasoning_parser_plugin
        or not is_known("--reasoning-parser", parsed.reasoning_parser, find("reasoning_parsers"))
    ):
        parsed.reasoning_parser = ""


def _set_files_aside(parsed: Namespace, answer: Answer) -> None:
    for name in FILE_FLAGS:
        if value := getattr(parsed, name, None):
            flag = "--" + name.replace("_", "-")
            message = f"{flag} was not checked: the server must find what it names"
            answer.warnings.append(Remark("unchecked", message, flag))
            setattr(parsed, name, [] if isinstance(value, list) else None)


def _similar(name: str, known: Any) -> tuple[str, ...]:
    return tuple(get_close_matches(name, list(known), n=2, cutoff=0.8))
