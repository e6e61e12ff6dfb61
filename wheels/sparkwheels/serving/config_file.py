"""Read what we must know from the YAML file that `vllm serve --config` names."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import yaml

from sparkwheels.engines.commands import Mount
from sparkwheels.serving import vllm_flags
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput

MEMORY_FLAGS = (vllm_flags.MEMORY_SHARE, vllm_flags.MEMORY_GIB)
# Each group sets one thing. As in vLLM, the command line overrides the file.
SETTINGS = (MEMORY_FLAGS, ("--port",), ("--api-key",), ("--ssl-certfile",), ("--grpc",))


def with_config_settings(words: Sequence[str], mounts: Sequence[Mount]) -> list[str]:
    """Repeat the file's memory limit, port and key as flags, so that every check sees them.

    The result always has a memory limit. The file's path is the container's, so it can be read
    only through one of `mounts`.
    """
    name = vllm_flags.value_of(words, vllm_flags.CONFIG_FILE)
    if name is None:
        return list(words)
    path = _on_this_machine(PurePosixPath(name), mounts)
    if path is None and not vllm_flags.has_flag(words, *MEMORY_FLAGS):
        raise BadInput(
            f"{name} cannot be read from here, so its memory limit is not known",
            f"Mount the file with --volume, or add: -- {vllm_flags.MEMORY_SHARE} 0.8",
        )
    found = _read_flags(path) if path else {}
    result = list(words)
    for flags in SETTINGS:
        if not vllm_flags.has_flag(words, *flags):
            result += [word for flag in flags if flag in found for word in (flag, *found[flag])]
    if not vllm_flags.has_flag(result, *MEMORY_FLAGS):
        result += [vllm_flags.MEMORY_SHARE, str(vllm_flags.SAFE_MEMORY_SHARE)]
    return result


def _on_this_machine(inside: PurePosixPath, mounts: Sequence[Mount]) -> Path | None:
    above = [mount for mount in mounts if inside.is_relative_to(mount.target)]
    if not above:
        return None
    mount = max(above, key=lambda mount: len(str(mount.target)))
    path = Path(mount.source, inside.relative_to(mount.target))
    return path if path.is_absolute() and path.is_file() else None


def _read_flags(path: Path) -> dict[str, list[str]]:
    """Return the values of each flag that the file sets. Nested settings are left out."""
    try:
        document = yaml.safe_load(files.read_text(path))
    except (yaml.YAMLError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise BadInput(f"{path} is not a YAML mapping", "Write one `flag: value` on each line.")
    flags = {}
    for key, value in document.items():
        values = value if isinstance(value, list) else [value]
        if value and all(isinstance(each, str | int | float) for each in values):
            flags[vllm_flags.flag_name(f"--{key}")] = [] if value is True else [*map(str, values)]
    return flags
