"""Read what we must know from the YAML file that `vllm serve --config` names."""

import json
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from sparkwheels.engines.commands import Mount
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.model_recipe import load_yaml
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput

MEMORY_FLAGS = (vllm_flags.MEMORY_SHARE, vllm_flags.MEMORY_GIB)
# Each group sets one thing. As in vLLM, the command line overrides the file.
SETTINGS = (MEMORY_FLAGS, ("--port",), ("--api-key",), ("--ssl-certfile",), ("--grpc",))


def with_config_settings(words: Sequence[str], mounts: Sequence[Mount]) -> list[str]:
    """Repeat the file's memory limit, port and key as flags, so that every check sees them.

    If there is such a file, the result always has a memory limit.
    """
    name = vllm_flags.value_of(words, vllm_flags.CONFIG_FILE)
    if name is None:
        return list(words)
    found = read_config(name, mounts)
    if found is None and not vllm_flags.has_flag(words, *MEMORY_FLAGS):
        raise BadInput(
            f"{name} cannot be read from here, so its memory limit is not known",
            f"Mount the file with --volume, or add: -- {vllm_flags.MEMORY_SHARE} 0.8",
        )
    result = list(words)
    for flags in SETTINGS:
        if found and not vllm_flags.has_flag(words, *flags):
            result += [word for flag in flags for word in found.get(flag, ())]
    if not vllm_flags.has_flag(result, *MEMORY_FLAGS):
        result += [vllm_flags.MEMORY_SHARE, str(vllm_flags.SAFE_MEMORY_SHARE)]
    return result


def read_config(name: str, mounts: Sequence[Mount]) -> dict[str, list[str]] | None:
    """Return each flag that the file sets, with the words that would set it on a command line.

    `name` is a path in the container, so the result is None unless one of `mounts` holds it.
    """
    path = _on_this_machine(PurePosixPath(name), mounts)
    if path is None:
        return None
    text = files.read_text(path)
    try:
        settings = load_yaml(text, "a YAML mapping")
    except BadInput as error:
        hint = "Write one `flag: value` on each line."
        raise BadInput(f"{path}: {error.message}", hint) from None
    flags = {}
    for key, given in settings.items():
        flag = vllm_flags.flag_name(f"--{key}")
        values = given if isinstance(given, list) else [given]
        if given is True:
            flags[flag] = [flag]
        elif given:
            flags[flag] = [flag, *map(_as_word, values)]
    return flags


def _as_word(value: object) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict) else str(value)


def _on_this_machine(inside: PurePosixPath, mounts: Sequence[Mount]) -> Path | None:
    above = [mount for mount in mounts if inside.is_relative_to(mount.target)]
    if not above or ".." in inside.parts:
        return None
    mount = max(above, key=lambda mount: len(str(mount.target)))
    path = Path(mount.source, inside.relative_to(mount.target))
    return path if path.is_absolute() and os.path.isfile(path) else None
