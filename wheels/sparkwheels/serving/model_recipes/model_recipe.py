"""Read a model recipe: the YAML file in which Spark owners share a tuned `vllm serve` command.

Version 1 is the format of eugr/spark-vllm-docker, and version 2 that of spark-arena/sparkrun.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from sparkwheels.util.errors import BadInput, suggest

MAX_CHARACTERS = 200_000
SUFFIXES = (".yaml", ".yml")
VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
FIELDS = (
    *("recipe_version", "name", "description", "model", "model_revision"),
    *("runtime", "container", "build_args", "command", "defaults", "env", "mods"),
    *("min_nodes", "max_nodes", "mode", "solo_only", "cluster_only"),
)

Setting = str | bool  # A boolean stays one, because it decides whether a flag is present.


@dataclass(frozen=True)
class ModelRecipe:
    name: str
    version: int = 2
    description: str = ""
    model: str = ""
    revision: str = ""
    runtime: str = ""
    container: str = ""
    build_args: tuple[str, ...] = ()
    command: str = ""
    defaults: dict[str, Setting] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    mods: tuple[str, ...] = ()
    min_nodes: int = 1
    max_nodes: int | None = None
    unused_fields: tuple[str, ...] = ()


def parse_recipe(text: str, name: str) -> ModelRecipe:
    """Parse a recipe of either version. `name` is its file's, without the suffix."""
    fields = _load_yaml(text)
    version = _text(fields, "recipe_version") or "2"
    if version not in ("1", "2", "1.0", "2.0"):
        raise BadInput(f"recipe_version is {version!r}", "This sparkwheels reads 1 and 2.")
    if not (_text(fields, "model") or _text(fields, "command")):
        raise BadInput(
            "it has neither `model` nor `command`",
            "A model recipe needs one of its own: `include` is not followed.",
        )
    env = {key: str(value) for key, value in _settings(fields, "env", empty="").items()}
    for key in env:
        if not re.fullmatch(VARIABLE_NAME, key):
            raise BadInput(f"env: {key!r} is not a variable's name", "Use letters, digits and _.")
    min_nodes, max_nodes = _node_range(fields)
    return ModelRecipe(
        name=name,
        version=int(version[0]),
        description=" ".join((_text(fields, "description") or _text(fields, "name")).split()),
        model=_text(fields, "model"),
        revision=_text(fields, "model_revision"),
        runtime=_text(fields, "runtime").lower(),
        container=_text(fields, "container"),
        build_args=_texts(fields, "build_args"),
        command=_text(fields, "command"),
        defaults={setting_name(key): value for key, value in _settings(fields, "defaults").items()},
        env=env,
        mods=_texts(fields, "mods"),
        min_nodes=min_nodes,
        max_nodes=max_nodes,
        unused_fields=tuple(key for key in fields if key not in FIELDS),
    )


def setting_name(key: str) -> str:
    """Return the one spelling of a key in `defaults` or `--set`."""
    return key.strip().replace("-", "_").lower()


def _load_yaml(text: str) -> dict[str, Any]:
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"it is longer than {MAX_CHARACTERS:,} characters", "Is it the right file?")
    if text.lstrip().startswith("```"):
        raise BadInput("it starts with a Markdown fence", "Delete the lines that begin with ```.")
    try:
        document = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}: " if mark else ""
        problem = getattr(error, "problem", None) or error
        hint = "A model recipe is YAML: indent with spaces, and quote a value that has ': ' in it."
        raise BadInput(f"{where}{problem}", hint) from None
    if not isinstance(document, dict):
        raise BadInput("it is not a model recipe", "Expected YAML with `model` or `command`.")
    return {setting_name(str(key)): value for key, value in document.items()}


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if isinstance(value, dict | list):
        raise BadInput(f"`{key}` must be text", "Put it in quotes.")
    return "" if value is None else str(value).strip()


def _texts(fields: dict[str, Any], key: str) -> tuple[str, ...]:
    given = fields.get(key) or []
    items = given if isinstance(given, list) else [given]
    return tuple(text for item in items if (text := _text({key: item}, key)))


def _settings(fields: dict[str, Any], key: str, empty: str | None = None) -> dict[str, Setting]:
    """Read a table of values. A key without a value gets `empty`, or else is left out."""
    table = fields.get(key) or {}
    if not isinstance(table, dict):
        raise BadInput(f"`{key}` must be a table", "Write one `NAME: value` on each line under it.")
    settings: dict[str, Setting] = {}
    for name, value in table.items():
        if isinstance(value, dict | list):
            settings[str(name)] = _as_json(value, f"{key}: {name}")
        elif value is not None:
            settings[str(name)] = value if isinstance(value, bool) else str(value)
        elif empty is not None:
            settings[str(name)] = empty
    return settings


def _as_json(value: object, place: str) -> str:
    """Encode piece by piece, because YAML's aliases can make a small file a huge value."""
    text = ""
    try:
        for piece in json.JSONEncoder(default=str).iterencode(value):
            text += piece
            if len(text) > MAX_CHARACTERS:
                raise BadInput(f"{place} is longer than {MAX_CHARACTERS:,} characters")
    except (ValueError, TypeError):
        raise BadInput(f"{place} contains itself, or has a key that JSON cannot hold") from None
    return text


def _node_range(fields: dict[str, Any]) -> tuple[int, int | None]:
    def count(key: str) -> int | None:
        text = _text(fields, key)
        if text and not (text.isdecimal() and int(text)):
            raise BadInput(f"`{key}` is {text!r}", "Give a whole number, 1 or more.")
        return int(text) if text else None

    def is_set(key: str) -> bool:
        text = _text(fields, key).lower()
        if text not in ("", "true", "false", "yes", "no", "1", "0"):
            raise BadInput(f"`{key}` is {text!r}", "Write true or false.")
        return text in ("true", "yes", "1")

    mode, modes = _text(fields, "mode").lower() or "auto", ("auto", "solo", "cluster")
    if mode not in modes:
        raise BadInput(f"`mode` is {mode!r}", suggest(mode, modes))
    fewest, most = count("min_nodes") or 1, count("max_nodes")
    if is_set("cluster_only") or mode == "cluster":
        fewest = max(fewest, 2)
    if is_set("solo_only") or mode == "solo":
        most = 1
    if most and most < fewest:
        raise BadInput(f"it asks for at least {fewest} nodes, and for at most {most}")
    return fewest, most
