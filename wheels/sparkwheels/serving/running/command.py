"""Decide who can reach a `vllm serve` command: on which address it listens, and behind which key.

It listens on loopback unless the user opens it. An open server always has a key, unless the user
declines one. Keys travel in variables, since anyone on a node can read a command line.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkindex.instructions import is_loopback
from sparkwheels.core.home import Home
from sparkwheels.deploy.containers.launch import LaunchOptions
from sparkwheels.scripts.key_guard import KEY_VARIABLE, KEYS_VARIABLE
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.config_file import with_config_settings
from sparkwheels.serving.running.keys import key_for
from sparkwheels.util.errors import BadInput

LOOPBACK, EVERY_ADDRESS = "127.0.0.1", "0.0.0.0"
GUARD_MODULE = "sparkwheels_key_guard"
RUST_VARIABLE = "VLLM_USE_RUST_FRONTEND"


@dataclass(frozen=True)
class ServerCommand:
    name: str
    words: tuple[str, ...]
    env: Mapping[str, str]
    secrets: Mapping[str, str]
    host: str
    keys: tuple[str, ...]  # Any one of them admits a client. With none, everyone is admitted.
    has_made_key: bool  # We generated the key, so `models.key` shows it.

    @property
    def port(self) -> int:
        return vllm_flags.port(self.words)

    @property
    def is_exposed(self) -> bool:
        return not is_loopback(self.host)


def secure_command(
    home: Home,
    name: str,
    words: Sequence[str],
    recipe_env: Mapping[str, str],
    options: LaunchOptions,
    *,
    expose: bool = False,
    no_key: bool = False,
) -> ServerCommand:
    """Give the command its address and key. A --host among `words` must be the user's own."""
    words = with_config_settings(words, options.volumes)
    env = {key: value for key, value in recipe_env.items() if not key.startswith("SPARKWHEELS_")}
    variables = {**env, **options.env, **options.secrets}
    env.pop(KEY_VARIABLE, None)  # `env` shows on command lines. The key goes into `secrets`.
    host = _choose_host(words, expose)
    keys = _given_keys(words, variables)
    if keys and no_key:
        raise BadInput("--no-key was given, and so was a key", "Leave out one of them.")
    has_made_key = False
    if not (keys or no_key or is_loopback(host)):
        exported = os.environ.get(KEY_VARIABLE, "").strip()
        keys, has_made_key = [exported or key_for(home, name)], not exported

    secrets = {}
    if token := _last_values(words, "--hf-token"):
        secrets["HF_TOKEN"] = token[0]
    words = [*vllm_flags.without(words, "--host", "--api-key", "--hf-token"), "--host", host]
    if keys:
        _require_guardable(words, variables, keys)
        env[RUST_VARIABLE] = "0"
        # vLLM's variable holds one key. With several, our guard alone does the checking.
        several = {KEY_VARIABLE: "", KEYS_VARIABLE: "\n".join(keys)}
        secrets |= several if len(keys) > 1 else {KEY_VARIABLE: keys[0]}
        if vllm_flags.has_flag(words, vllm_flags.CONFIG_FILE):
            words += ["--api-key", ""]  # Otherwise a key in the file would override ours.
        words += ["--middleware", f"{GUARD_MODULE}.KeyGuard"]
    return ServerCommand(name, tuple(words), env, secrets, host, tuple(keys), has_made_key)


def _choose_host(words: Sequence[str], expose: bool) -> str:
    given = vllm_flags.value_of(words, "--host")
    if given is None:
        return EVERY_ADDRESS if expose else LOOPBACK
    if expose and is_loopback(given):
        raise BadInput(f"--expose was given, but the host is {given}", "Leave out one of them.")
    return given.strip() or EVERY_ADDRESS


def _given_keys(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Return the user's keys. As in vLLM, the flag overrides the variable."""
    given = _last_values(words, "--api-key") or [variables.get(KEY_VARIABLE, "")]
    return [key.strip() for key in given if key.strip()]


def _last_values(words: Sequence[str], name: str) -> list[str]:
    groups = [group for flag, group in vllm_flags.grouped(words) if flag == name]
    return vllm_flags.values_in(groups[-1]) if groups else []


def _require_guardable(
    words: Sequence[str], variables: Mapping[str, str], keys: Sequence[str]
) -> None:
    """Refuse a key that no client could send, and front ends that bypass our middleware."""
    if not all(key.isascii() and key.isprintable() for key in keys):
        raise BadInput("the API key does not fit in an HTTP header", "Use printable ASCII only.")
    unguarded = [flag for flag in ("--grpc", "--grpc-port") if vllm_flags.has_flag(words, flag)]
    if variables.get(RUST_VARIABLE, "0") != "0":
        unguarded.append(RUST_VARIABLE)
    if unguarded:
        raise BadInput(
            f"with {unguarded[0]}, a key cannot guard every route",
            "Leave that out, or serve without a key: on loopback, or with --no-key.",
        )
