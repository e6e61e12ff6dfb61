"""What no recipe may set, and what makes a recipe one that runs code in its container."""

import re
from collections.abc import Iterator, Mapping, Sequence

from sparkindex.instructions import is_loopback
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.recipe_command import as_flag

_OPENS_PORTS = "only you can open a port"
_REDIRECTS_HUB = "a server gets its models from sparkwheels, and runs offline"
# What only the user may set, with the reason.
RESERVED_FLAGS = {
    "--host": "only --expose, or a host that you give, opens the API",
    **dict.fromkeys(("--grpc", "--grpc-port", "--data-parallel-address"), _OPENS_PORTS),
    **dict.fromkeys(("--kv-events-config", "--ec-events-config"), _OPENS_PORTS),
    "--headless-client-handshake-address": _OPENS_PORTS,
    **dict.fromkeys(("--download-dir", "--hf-token"), _REDIRECTS_HUB),
}
# A connector that these flags choose may keep the cache on this machine, or offer it to others.
CONNECTOR_FLAGS = ("--kv-transfer-config", "--ec-transfer-config")
NETWORK_CONNECTOR = r"(?i)nixl|mooncake|p2p|mori|[ke][vc][_-](ip|port)"
RESERVED_VARIABLES = {
    "VLLM_USE_RUST_FRONTEND": "sparkwheels guards only vLLM's usual API server with the key",
    r"MASTER_ADDR|VLLM_\w*_(IP|HOST)": _OPENS_PORTS,
    r"(HF|HUGGING_?FACE)_\w+|TRANSFORMERS_(OFFLINE|CACHE)|\w*MODELSCOPE\w*": _REDIRECTS_HUB,
    r"(?i:(https?|all)_proxy)": _REDIRECTS_HUB,
}
_PUBLIC_KEY = "anyone can read a key in a shared recipe"

# Each of these makes vLLM import something, or lets its clients run something.
CODE_FLAGS = (
    r"--(trust-.*|middleware|logits-processors|config|logging-config|log-config-file"
    r"|tool-server|.*-(plugins?|cls|class|class-overrides))"
)
# The same, for the keys of a flag's JSON.
CODE_KEYS = (
    r"(.*_)?(cls|class|classes|plugins?|module|module_path|qualname|passes|activation_function"
    r"|auto_map|remote_code)(_path|_name)?|inductor_compile_config"
)
CODE_VARIABLES = (
    r"PYTHON(?!UNBUFFERED$|HASHSEED$|FAULTHANDLER$|DONTWRITEBYTECODE$)\w*|LD_\w*|BASH\w*|ENV|SHELL"
    r"|\w*(PATH|HOME|DIR|ROOT|PLUGINS?|PRELOAD|LAUNCHER|EXECUTABLE|FLAGS|CLS|CLASS)"
    r"|(\w*_)?(CC|CXX|NVCC)|\w*(INSECURE|REMOTE_CODE|WEIGHTS_ONLY|DEV_MODE|RUNTIME_LORA)\w*"
)
# A variable that we do not know counts as a setting only if its value is no path or command.
PLAIN_VALUE = r"[\w.,:+=^-]*"


def drop_reserved_flags(
    words: Sequence[str], overrides: Mapping[str, str], is_users_own: bool, notes: list[str]
) -> list[str]:
    """Remove the flags that only the user may set. A value from --set is the user's."""
    reserved = RESERVED_FLAGS if is_users_own else {**RESERVED_FLAGS, "--api-key": _PUBLIC_KEY}
    kept = []
    for name, group in vllm_flags.grouped(words):
        values = vllm_flags.values_in(group)
        is_users = bool(values) and all(value in overrides.values() for value in values)
        is_closed = name == "--host" and is_loopback(" ".join(values))
        setting = name.removeprefix("--").replace("-", "_")
        reason = reserved.get(name)
        if name in CONNECTOR_FLAGS and re.search(NETWORK_CONNECTOR, " ".join(group)):
            reason = _OPENS_PORTS
        if not reason or is_users or is_closed:
            kept += group
        elif setting in overrides:
            kept += as_flag(setting, overrides[setting])
        else:
            notes.append(f"the recipe's {name} is left out: {reason}")
    return kept


def drop_reserved_variables(
    env: Mapping[str, str], is_users_own: bool, notes: list[str]
) -> dict[str, str]:
    """Remove the variables that only the user may set, with --env."""
    reserved = RESERVED_VARIABLES | ({} if is_users_own else {"VLLM_API_KEY": _PUBLIC_KEY})
    kept = {}
    for name, value in env.items():
        reasons = [reason for pattern, reason in reserved.items() if re.fullmatch(pattern, name)]
        if reasons:
            notes.append(f"the recipe's {name} is left out: {reasons[0]}")
        else:
            kept[name] = value
    return kept


def code_in(
    words: Sequence[str], env: Mapping[str, str], mods: Sequence[str], users: Sequence[str]
) -> list[str]:
    """Name each part of a recipe that can run code. `users` are the flags that --set gave."""
    flags = [
        name
        for name, group in vllm_flags.grouped(words)
        if name not in users and _flag_runs_code(name, group)
    ]
    variables = [
        name
        for name, value in env.items()
        if re.fullmatch(CODE_VARIABLES, name) or not re.fullmatch(PLAIN_VALUE, value)
    ]
    return list(dict.fromkeys([*(f"mod {name}" for name in mods), *flags, *variables]))


def _flag_runs_code(name: str, group: Sequence[str]) -> bool:
    values = vllm_flags.values_in(group)
    if re.fullmatch(CODE_FLAGS, name):
        return True
    if name in vllm_flags.BACKENDS:  # Any other value is the name of a class.
        return not set(values) <= {"mp", "ray", "uni"}
    if name == "--chat-template":  # vLLM renders it in Jinja's sandbox.
        return False
    keys = group[0].partition("=")[0].replace("-", "_").rstrip("+").split(".")[1:]
    texts = []
    for value in values:
        for key, text in _leaves(vllm_flags.json_or_text(value)):
            keys.append(key)
            texts.append(text)
            if "backend" in (key, *keys[:1]) and "." in text:  # The name of a function.
                return True
    # A path can lead to files of a model's repository, such as a prepared compile cache.
    names_path = any(re.search(r"(^|[=,])(/|~|\.\.?/)|/\.\./", text) for text in texts)
    return names_path or any(re.fullmatch(CODE_KEYS, key) for key in keys)


def _leaves(document: object) -> Iterator[tuple[str, str]]:
    """Yield every key of a JSON document, with its value if that is text."""
    pending = [("", document)]
    while pending:
        key, value = pending.pop()
        yield key, value if isinstance(value, str) else ""
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += [(key, item) for item in value]
