"""Turn a model recipe's `command` into the words of `vllm serve`. No shell ever sees it."""

import re
import shlex
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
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

# Settings whose flag has another name. Any other setting becomes the flag of the same name.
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
MAX_WORDS = 2000
EXPANSION_LIMIT = 5 * MAX_CHARACTERS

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
# Any `${` that is not a plain `${NAME}` matches the last choice, and is refused at once.
_SHELL_EXPANSION = re.compile(
    rf"\\.|`|\$\(|\$(?P<bare>{VARIABLE_NAME})|\$\{{(?P<braced>{VARIABLE_NAME})\}}"
    r"|\$\{[^}]{0,40}\}?",
    re.DOTALL,
)
_NO_SHELL = "sparkwheels runs `vllm serve` without a shell. Put other steps into a mod."


@dataclass(frozen=True)
class RecipeCommand:
    words: list[str]  # Those after `vllm serve`.
    env: dict[str, str]  # The recipe's, and any that the command assigns.
    unused_defaults: list[str]


class _Expansion:
    """Puts values into text, and refuses a recipe whose text grows without bound.

    A value that must stay one word is replaced by a marker while the text is split.
    """

    def __init__(self) -> None:
        self._protected: list[str] = []
        self._characters_left = EXPANSION_LIMIT

    def substitute(self, pattern: str, replace: Callable[[re.Match[str]], str], text: str) -> str:
        """Like `re.sub`, but all replacements in one recipe share a limit."""

        def counted(match: re.Match[str]) -> str:
            replacement = replace(match)
            self._characters_left -= len(replacement)
            if self._characters_left < 0:
                raise BadInput(
                    f"its placeholders and variables expand to over {EXPANSION_LIMIT:,} characters",
                    "Look for a value that repeats another many times.",
                )
            return replacement

        return re.sub(pattern, counted, text)

    def protect(self, value: str) -> str:
        self._protected.append(value)
        return f"\0{len(self._protected) - 1}\0"

    def restore(self, word: str) -> str:
        return self.substitute(r"\0(\d+)\0", lambda match: self._protected[int(match[1])], word)


class _Placeholders:
    """Fills in `{name}` from a recipe's values, and records which were used."""

    def __init__(self, values: Mapping[str, Setting], expansion: _Expansion) -> None:
        self._values, self._expansion = values, expansion
        self._filled: dict[str, str] = {}
        self.used: set[str] = set()

    def fill(self, command: str, version: int) -> str:
        """Replace placeholders by the brace rules of the recipe's version.

        Version 1 follows `str.format`. In version 2 other braces are literal, so plain JSON works,
        unless the command has `{{` somewhere: then doubled braces become single ones there too.
        """
        doubled = r"\{\{|\}\}|" if version == 1 or "{{" in command else ""

        def replace(match: re.Match[str]) -> str:
            key = setting_name(match["key"] or "")
            if key in self._values:
                self.used.add(key)
                return str(self._values[key]) if version == 1 else self.value(key)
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

        return self._expansion.substitute(rf"{doubled}{_PLACEHOLDER}|[{{}}]", replace, command)

    def value(self, key: str, depth: int = 0) -> str:
        """Return a version 2 value, with the placeholders that it holds filled in."""
        if depth > MAX_NESTING:
            message = "values in `defaults` refer to one another in a circle"
            raise BadInput(message, "Break the circle.")

        def replace(match: re.Match[str]) -> str:
            inner = setting_name(match["key"])
            return self.value(inner, depth + 1) if inner in self._values else match[0]

        if key not in self._filled:
            self.used.add(key)
            text = str(self._values[key])
            self._filled[key] = self._expansion.substitute(_PLACEHOLDER, replace, text)
        return self._filled[key]


def render_command(
    recipe: ModelRecipe, overrides: Mapping[str, str], variables: Mapping[str, str]
) -> RecipeCommand:
    """Fill in a recipe's command. Each of `overrides` stays one word, whatever it holds.

    `variables` are those that the command may use besides the recipe's own.
    """
    expansion = _Expansion()
    values = dict(recipe.defaults)
    values.setdefault("model", expansion.protect(recipe.model))
    values |= {key: expansion.protect(value) for key, value in overrides.items()}
    placeholders = _Placeholders(values, expansion)
    env = dict(recipe.env)
    if recipe.command:
        text = placeholders.fill(recipe.command, recipe.version)
        words = _serve_words(text, ChainMap(env, dict(variables)), expansion)
        for key in [key for key in overrides if key not in placeholders.used]:
            if key not in COMMON_SETTINGS:
                known = {*placeholders.used, *COMMON_SETTINGS}
                hint = f"{suggest(key, known)} Any flag of vLLM can follow `--`."
                raise BadInput(f"--set {key}: the command has no such setting", hint)
            words += as_flag(key, overrides[key])
    else:
        filled = {key: expansion.restore(placeholders.value(key)) for key in values}
        words = [filled.pop("model")]
        for key, value in filled.items():
            words += as_flag(key, value)
    if len(words) + len(env) > MAX_WORDS:
        raise BadInput(f"it has over {MAX_WORDS:,} words and variables", "Is it the right file?")
    used = {*placeholders.used, *overrides}
    unused = [key for key in recipe.defaults if key not in used]
    return RecipeCommand([expansion.restore(word) for word in words], env, unused)


def as_flag(key: str, value: str) -> list[str]:
    flag = SIZE_SETTINGS.get(key) or "--" + key.replace("_", "-")
    match value.lower():
        case "true":
            return [flag]
        case "false":
            return ["--no-" + flag.removeprefix("--")]
        case text if text.startswith("-"):
            return [f"{flag}={value}"]
    return [flag, value]


def _serve_words(text: str, env: MutableMapping[str, str], expansion: _Expansion) -> list[str]:
    """Return the words after `vllm serve`. Variables assigned before it are added to `env`."""
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"its placeholders expand to over {MAX_CHARACTERS:,} characters")
    command: list[str] = []
    for statement in _statements(text):
        words = _split(statement, env, expansion)
        if command and words and words[0].startswith("-"):  # The line above lacks its backslash.
            command += words
            continue
        if words[:1] in (["export"], ["exec"], ["env"]):
            del words[0]
        while words and re.match(f"{VARIABLE_NAME}=", words[0]):
            name, _, value = words.pop(0).partition("=")
            env[name] = expansion.restore(value)
        if words and (command or not vllm_flags.is_serve(words)):
            program = expansion.restore(" ".join(words[:3]))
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
    statement: list[re.Match[str]], variables: Mapping[str, str], expansion: _Expansion
) -> list[str]:
    """Split one statement into words, with `$NAME` replaced. This host's variables are not read."""

    def expand(match: re.Match[str]) -> str:
        if match[0].startswith("\\"):
            return {"\\$": "$", "\\`": "`", "\\\n": ""}.get(match[0], match[0])
        name = match["bare"] or match["braced"]
        if name not in variables:
            raise BadInput(f"its command needs a shell for `{match[0]}`", _NO_SHELL)
        return expansion.protect(variables[name])

    text = ""
    for token in statement:
        if token["quoted"] or token["plain"]:
            text += _SHELL_EXPANSION.sub(expand, token[0])
        elif not token["continuation"]:
            text += token[0]
    try:
        return shlex.split(text)
    except ValueError:
        raise BadInput("its command has a quote that is never closed") from None
