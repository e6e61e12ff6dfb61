"""Read a model recipe: the YAML file in which Spark owners share a tuned `vllm serve` command.

Version 1 is the format of eugr/spark-vllm-docker, and version 2 that of spark-arena/sparkrun.
"""

import json
import re
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import yaml

from sparkwheels.util.errors import BadInput, suggest

MAX_CHARACTERS = 200_000
MAX_LIST_ITEMS = 100
MAX_DIGITS = 100
SUFFIXES = (".yaml", ".yml")
VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
FIELDS = (
    *("recipe_version", "name", "description", "model", "model_revision"),
    *("runtime", "container", "build_args", "command", "defaults", "env", "mods", "volumes"),
    *("min_nodes", "max_nodes", "mode", "solo_only", "cluster_only"),
)
# Fields of sparkrun's that we know and do not act on. They do not change the server's command.
IGNORED_FIELDS = (
    *("metadata", "benchmark", "readiness", "post_exec", "post_commands", "stop_after_post"),
    *("builder", "builder_config", "executor", "executor_config", "runtime_version"),
    *("sparkrun_version", "min_sparkrun_version"),
)

Setting = str | bool  # Booleans are kept as such: they decide whether a flag is present.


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
    volumes: tuple[str, ...] = ()  # Each is SOURCE:DESTINATION[:OPTIONS].
    min_nodes: int = 1
    max_nodes: int | None = None
    unused_fields: tuple[str, ...] = ()


def parse_recipe(text: str, name: str) -> ModelRecipe:
    """Parse a recipe of either version. `name` is the file's name, without the suffix."""
    fields = load_yaml(text)
    version = _version(fields)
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
    volumes = _volumes(fields) + _executor_volumes(fields)
    return ModelRecipe(
        name=name,
        version=version,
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
        volumes=volumes,
        min_nodes=min_nodes,
        max_nodes=max_nodes,
        unused_fields=tuple(key for key in fields if key not in FIELDS),
    )


def setting_name(key: str) -> str:
    """Normalise a key of `defaults` or `--set`: lower case, with underscores."""
    return key.strip().replace("-", "_").lower()


class _BoundedLoader(yaml.SafeLoader):
    """Refuses a small file that would take much time or memory to turn into values."""

    def construct_document(self, node: yaml.Node) -> Any:
        if _expanded_size(node, {}) > 2 * MAX_CHARACTERS:
            raise BadInput(
                f"its YAML aliases expand to over {MAX_CHARACTERS:,} characters",
                "Write the values out, without & and *.",
            )
        return super().construct_document(node)


def _expanded_size(node: yaml.Node, known: dict[int, int | None]) -> int:
    """Check a node, and return about how long it would be with every alias written out."""
    line = node.start_mark.line + 1
    if isinstance(node, yaml.ScalarNode):
        if node.tag.endswith((":int", ":float")) and len(node.value) > MAX_DIGITS:
            raise BadInput(f"line {line}: a number has over {MAX_DIGITS} digits", "Quote it.")
        if "\0" in node.value:
            raise BadInput(f"line {line} holds a NUL character", "Is it the right file?")
        return len(node.value) + 1
    if id(node) not in known:
        known[id(node)] = None  # Marks a node that is being measured.
        children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[id(node)] = 1 + sum(_expanded_size(child, known) for child in children)
    size = known[id(node)]
    if size is None:
        raise BadInput(f"line {line}: a value contains itself", "Remove the YAML alias.")
    return size


def _version(fields: dict[str, Any]) -> int:
    """Return which format's rules apply. Some authors count their edits in `recipe_version`."""
    written = _text(fields, "recipe_version") or "2"
    unknown = [key for key in fields if key not in (*FIELDS, *IGNORED_FIELDS)]
    if unknown and written not in ("1", "2", "1.0", "2.0"):
        raise BadInput(
            f"recipe_version is {written!r}, and `{unknown[0]}` is no field of version 1 or 2",
            "Delete that field if the server does not need it.",
        )
    return 1 if written.partition(".")[0] == "1" else 2


def _volumes(fields: dict[str, Any]) -> tuple[str, ...]:
    given = fields.get("volumes")
    if isinstance(given, dict):
        given = [f"{source}:{destination}" for source, destination in given.items()]
    return _texts({"volumes": given}, "volumes")


def _executor_volumes(fields: dict[str, Any]) -> tuple[str, ...]:
    """Take `volumes` out of `executor_config`, so that only the rest is reported as unused."""
    executor = fields.get("executor_config")
    if not isinstance(executor, dict):
        return ()
    if executor.keys() == {"volumes"}:
        del fields["executor_config"]
    return _volumes(executor)


def load_yaml(text: str, kind: str = "a model recipe") -> dict[str, Any]:
    """Parse a table of settings within our limits, and normalise its keys."""
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"it is longer than {MAX_CHARACTERS:,} characters", "Is it the right file?")
    if text.lstrip().startswith("```"):
        raise BadInput("it starts with a Markdown fence", "Delete the lines that begin with ```.")
    try:
        document = yaml.load(text, _BoundedLoader)
    except RecursionError:
        raise BadInput("its values are nested too deeply", "Is it the right file?") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}: " if mark else ""
        problem = getattr(error, "problem", None) or error
        hint = "A model recipe is YAML: indent with spaces, and quote a value that has ': ' in it."
        raise BadInput(f"{where}{problem}", hint) from None
    if not isinstance(document, dict):
        raise BadInput(f"it is not {kind}", "Expected YAML with `model` or `command`.")
    if len(document) > MAX_LIST_ITEMS:
        raise BadInput(f"it has over {MAX_LIST_ITEMS} fields", "Is it the right file?")
    return {setting_name(str(key)): value for key, value in document.items()}


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if isinstance(value, dict | list):
        raise BadInput(f"`{key}` must be text", "Put it in quotes.")
    return "" if value is None else str(value).strip()


def _texts(fields: dict[str, Any], key: str) -> tuple[str, ...]:
    given = fields.get(key) or []
    items = given if isinstance(given, list) else [given]
    if len(items) > MAX_LIST_ITEMS:
        raise BadInput(f"`{key}` has over {MAX_LIST_ITEMS} entries", "Is it the right file?")
    texts = [_text({key: item}, key) for item in items]
    return tuple(filter(None, texts))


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
    try:
        return json.dumps(value, default=str)
    except TypeError:
        raise BadInput(f"{place} has a key that JSON cannot hold", "Put it in quotes.") from None


def _node_range(fields: dict[str, Any]) -> tuple[int, int | None]:
    def count(key: str) -> int | None:
        text = _text(fields, key)
        if text and not re.fullmatch(r"0*[1-9][0-9]{0,4}", text):
            raise BadInput(f"`{key}` is {text!r:.40}", "Give a whole number, 1 or more.")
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
