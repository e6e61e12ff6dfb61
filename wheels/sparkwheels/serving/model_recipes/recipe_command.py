"""Turn a model recipe's `command` into the words of `vllm serve`. No shell ever sees it."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.model_recipe import (
    MAX_CHARACTERS,
    VARIABLE_NAME,
    ModelRecipe,
    Setting,
    setting_name,
)
from sparkwheels.util.errors import BadInput, suggest

# These have flags of other names. Any other setting becomes the flag of its own name.
SIZE_SETTINGS = {
    "tensor_parallel": "--tensor-parallel-size",
    "pipeline_parallel": "--pipeline-parallel-size",
    "data_parallel": "--data-parallel-size",
}
# These can be set even if the command has no placeholder for them.
COMMON_SETTINGS = (
    *SIZE_SETTINGS,
    *("port", "host", "gpu_memory_utilization", "max_model_len", "served_model_name"),
)
MAX_NESTING = 10

_PLACEHOLDER = r"\{(?P<key>[A-Za-z_][\w-]*)\}"
_SHELL_TOKEN = re.compile(
    r"""(?P<literal>'[^']*')
      | (?P<quoted>"(?:\\.|[^"\\])*")
      | (?P<continuation>\\[ \t]*(?:\n|\Z))
      | (?P<escape>\\.)
      | (?P<comment>(?<!\S)\#[^\n]*)
      | (?P<separator>\n|;|&&)
      | (?P<operator>[|&<>()])
      | (?P<plain>[^'"\\\n;|&<>()\#]+|.)""",
    re.VERBOSE | re.DOTALL,
)
_EXPANSION = re.compile(
    rf"\\.|`|\$\(|\$(?P<bare>{VARIABLE_NAME})|\$\{{(?P<braced>[^}}]*)\}}", re.DOTALL
)
_NO_SHELL = "sparkwheels runs `vllm serve` without a shell. Put other steps into a mod."


@dataclass(frozen=True)
class RecipeCommand:
    words: list[str]  # Those after `vllm serve`.
    env: dict[str, str]  # The recipe's, and any that the command assigns.
    unused_defaults: list[str]


class _Verbatim:
    """Keeps values whole while the text around them is split: a marker stands in for each."""

    def __init__(self) -> None:
        self._values: list[str] = []

    def marker(self, value: str) -> str:
        self._values.append(value)
        return f"\0{len(self._values) - 1}\0"

    def restore(self, word: str) -> str:
        return re.sub(r"\0(\d+)\0", lambda match: self._values[int(match[1])], word)


def render_command(
    recipe: ModelRecipe, overrides: Mapping[str, str], variables: Mapping[str, str]
) -> RecipeCommand:
    """Fill in a recipe's command. Each of `overrides` stays one word, whatever it holds.

    `variables` are those that the command may use besides the recipe's own.
    """
    verbatim = _Verbatim()
    values = dict(recipe.defaults)
    if "\0" in "".join(map(str, [recipe.command, *values.values(), *recipe.env.values()])):
        raise BadInput("it holds a NUL character", "Is it the right file?")
    values.setdefault("model", verbatim.marker(recipe.model))
    values |= {key: verbatim.marker(value) for key, value in overrides.items()}
    used: set[str] = set()
    env = dict(recipe.env)
    if recipe.command:
        text = _fill(recipe.command, values, recipe.version, used)
        words = _serve_words(text, env, variables, verbatim)
        for key in [key for key in overrides if key not in used]:
            if key not in COMMON_SETTINGS:
                known = {*used, *COMMON_SETTINGS}
                hint = f"{suggest(key, known)} Any flag of vLLM can follow `--`."
                raise BadInput(f"--set {key}: the command has no such setting", hint)
            words += _as_flag(key, overrides[key])
    else:
        words = [str(values.pop("model"))]
        for key, value in values.items():
            if isinstance(value, str):
                value = verbatim.restore(_fill_value(value, values, used))
            words += _as_flag(key, value)
        used.update(values)
    return RecipeCommand(
        [verbatim.restore(word) for word in words],
        {key: verbatim.restore(value) for key, value in env.items()},
        [key for key in recipe.defaults if key not in {*used, *overrides}],
    )


def _as_flag(key: str, value: Setting) -> list[str]:
    flag = SIZE_SETTINGS.get(key) or "--" + key.replace("_", "-")
    match str(value).lower():
        case "true":
            return [flag]
        case "false":
            return ["--no-" + flag.removeprefix("--")]
        case text if text.startswith("-"):
            return [f"{flag}={value}"]
    return [flag, str(value)]


def _fill(command: str, values: Mapping[str, Setting], version: int, used: set[str]) -> str:
    """Replace placeholders by the brace rules of the recipe's version, and add them to `used`.

    Version 1 follows `str.format`. In version 2 other braces are literal, so plain JSON works,
    unless the command has `{{` somewhere: then doubled braces become single ones there too.
    """
    doubled = r"\{\{|\}\}|" if version == 1 or "{{" in command else ""

    def replace(match: re.Match[str]) -> str:
        key = setting_name(match["key"] or "")
        if key in values:
            used.add(key)
            value = str(values[key])
            return value if version == 1 else _fill_value(value, values, used)
        if match[0] in ("{{", "}}"):
            return match[0][0]
        if version == 1 and key:
            hint = f"Add it to `defaults`, or pass --set {key}=VALUE."
            raise BadInput(f"the command's {match[0]} has no value", hint)
        if version == 1:
            line = command.count("\n", 0, match.start()) + 1
            hint = "In version 1, write {{ and }} for the braces of JSON."
            raise BadInput(f"line {line} of the command has a single {match[0]}", hint)
        return match[0]

    return _substitute(rf"{doubled}{_PLACEHOLDER}|[{{}}]", replace, command)


def _fill_value(value: str, values: Mapping[str, Setting], used: set[str]) -> str:
    """Replace the placeholders that a version 2 value may itself hold."""

    def replace(match: re.Match[str]) -> str:
        key = setting_name(match["key"])
        used.add(key)
        return str(values.get(key, match[0]))

    for _ in range(MAX_NESTING):
        if not any(setting_name(key) in values for key in re.findall(_PLACEHOLDER, value)):
            return value
        value = _substitute(_PLACEHOLDER, replace, value)
    raise BadInput("values in `defaults` refer to one another in a circle", "Break the circle.")


def _substitute(pattern: str, replace: Callable[[re.Match[str]], str], text: str) -> str:
    """Like `re.sub`, but stop as soon as the result has grown unreasonably."""
    length = len(text)

    def counted(match: re.Match[str]) -> str:
        nonlocal length
        replacement = replace(match)
        length += len(replacement) - len(match[0])
        if length > MAX_CHARACTERS:
            raise BadInput(f"its placeholders expand to over {MAX_CHARACTERS:,} characters")
        return replacement

    return re.sub(pattern, counted, text)


def _serve_words(
    text: str, env: dict[str, str], variables: Mapping[str, str], verbatim: _Verbatim
) -> list[str]:
    """Return the words after `vllm serve`. Variables assigned before it are added to `env`."""
    command: list[str] = []
    for statement in _statements(text):
        words = _split(statement, {**variables, **env}, verbatim)
        if command and words and words[0].startswith("-"):  # The line above lacks its backslash.
            command += words
            continue
        if words[:1] in (["export"], ["exec"], ["env"]):
            del words[0]
        while words and re.match(f"{VARIABLE_NAME}=", words[0]):
            name, _, value = words.pop(0).partition("=")
            env[name] = verbatim.restore(value)
        if words and (command or not vllm_flags.is_serve(words)):
            program = verbatim.restore(" ".join(words[:3]))
            raise BadInput(f"its command runs `{program}`, not just `vllm serve`", _NO_SHELL)
        command += words
    if not command:
        raise BadInput("its command does not run `vllm serve`")
    return command[2:]


def _statements(text: str) -> list[list[re.Match[str]]]:
    """Split shell text into statements, each a list of tokens."""
    statements: list[list[re.Match[str]]] = [[]]
    for token in _SHELL_TOKEN.finditer(text):
        if token["operator"]:
            raise BadInput(f"its command needs a shell for `{token[0]}`", _NO_SHELL)
        if token["separator"]:
            statements.append([])
        elif not token["comment"]:
            statements[-1].append(token)
    return statements


def _split(
    statement: list[re.Match[str]], variables: Mapping[str, str], verbatim: _Verbatim
) -> list[str]:
    """Split one statement into words, with `$NAME` replaced. This host's variables are not read."""

    def expand(match: re.Match[str]) -> str:
        if match[0].startswith("\\"):
            return {"\\$": "$", "\\`": "`", "\\\n": ""}.get(match[0], match[0])
        name = match["bare"] or match["braced"]
        if name not in variables:
            raise BadInput(f"its command needs a shell for `{match[0]}`", _NO_SHELL)
        return verbatim.marker(variables[name])

    text = ""
    for token in statement:
        if token["quoted"] or token["plain"]:
            text += _EXPANSION.sub(expand, token[0])
        elif not token["continuation"]:
            text += token[0]
    try:
        return shlex.split(text)
    except ValueError:
        raise BadInput("its command has a quote that is never closed") from None
