"""Read and change the flags of a `vllm serve` command, as vLLM's own parser would see them."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from sparkwheels.util import numbers
from sparkwheels.util.errors import BadInput

DEFAULT_PORT = 8000
DEFAULT_MASTER_PORT = 29501
SAFE_MEMORY_SHARE = 0.8
IMAGE_JOBS = 4  # MAX_JOBS in our runtime images: how many compilers a server runs at once.

TENSOR_SIZE = "--tensor-parallel-size"
SIZES = (
    TENSOR_SIZE,
    "--pipeline-parallel-size",
    "--data-parallel-size",
    "--prefill-context-parallel-size",
)
BACKENDS = ("--distributed-executor-backend", "--data-parallel-backend")
MEMORY_SHARE = "--gpu-memory-utilization"
MEMORY_GIB = "--gpu-memory-utilization-gb"  # Not vLLM's own: a widely used mod adds it.
PER_NODE = ("--nnodes", "--node-rank", "--master-addr", "--headless")
HEAD_ONLY = "--api-server-count"
CONFIG_FILE = "--config"  # A YAML file, which may hold any other flag.

_ALIASES = {
    "-tp": TENSOR_SIZE,
    "-pp": "--pipeline-parallel-size",
    "-dp": "--data-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
    "-dpb": "--data-parallel-backend",
    "-n": "--nnodes",
    "-r": "--node-rank",
    "-asc": HEAD_ONLY,
    "-sc": "--speculative-config",
    "-cc": "--compilation-config",
    "-dpa": "--data-parallel-address",
    "--device-memory-utilization": MEMORY_SHARE,
}
# The flags that we look for, and so must know when they are abbreviated. A flag whose name is the
# start of one of these has to be listed too, or it would be taken for an abbreviation.
_LONG_FLAGS = (
    *(*SIZES, *BACKENDS, MEMORY_SHARE, *PER_NODE, HEAD_ONLY, CONFIG_FILE),
    *("--host", "--port", "--api-key", "--grpc", "--grpc-port", "--data-parallel-address"),
    *("--headless-client-handshake-address", "--kv-transfer-config", "--ec-transfer-config"),
    *("--ssl-certfile", "--kv-events-config", "--ec-events-config", "--otlp-traces-endpoint"),
    *("--model", "--revision", "--code-revision", "--tokenizer", "--tokenizer-revision"),
    *("--hf-config-path", "--generation-config", "--speculative-config", "--spec-model"),
    *("--lora-modules", "--default-mm-loras", "--load-format", "--download-dir", "--hf-token"),
    *("--trust-remote-code", "--middleware", "--logits-processors", "--model-class-overrides"),
    *("--reasoning-parser", "--reasoning-parser-plugin", "--tool-parser-plugin", "--tool-server"),
    *("--io-processor-plugin", "--worker-cls", "--worker-extension-cls", "--scheduler-cls"),
    *("--logging-config", "--log-config-file", "--chat-template"),
)


def is_serve(command: Sequence[str]) -> bool:
    return len(command) > 1 and (PurePosixPath(command[0]).name, command[1]) == ("vllm", "serve")


def flag_name(word: str) -> str:
    """Return a flag's full name. vLLM also takes short forms, underscores and abbreviations."""
    if not word.startswith("-"):
        return ""
    name, dot, field = word.partition("=")[0].partition(".")
    name = name.replace("_", "-")
    name = _ALIASES.get(name, name)
    completions = [flag for flag in _LONG_FLAGS if flag.startswith(name)]
    if name.startswith("--") and len(completions) == 1:
        name = completions[0]
    return name + dot + field


def has_flag(words: Sequence[str], *names: str) -> bool:
    return any(flag_name(word) in names for word in words)


def value_of(words: Sequence[str], name: str) -> str | None:
    """Return a flag's value, or None if the flag is absent. The last one wins, as in vLLM."""
    value = None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if flag_name(word) == name:
            value = word.partition("=")[2] if "=" in word else following
    return value


def grouped(words: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Split words at each flag. Each group has the flag's full name, without any `.field`."""
    groups: list[tuple[str, list[str]]] = []
    for word in words:
        if not groups or re.match(r"--?[A-Za-z]", word):
            groups.append((flag_name(word).partition(".")[0], []))
        groups[-1][1].append(word)
    return groups


def values_in(group: Sequence[str]) -> list[str]:
    """Return the values in one flag's group of words, including one that is joined by `=`."""
    _, equals, value = group[0].partition("=")
    return [value, *group[1:]] if equals else list(group[1:])


def json_or_text(value: str) -> object:
    """Parse a flag's value if it is JSON. vLLM itself reports any fault in that."""
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def whole_number(words: Sequence[str], name: str, default: int) -> int:
    value = value_of(words, name)
    return default if value is None else numbers.whole_number(name, value, 1, 65535)


def port(words: Sequence[str]) -> int:
    return whole_number(words, "--port", DEFAULT_PORT)


def without(words: Sequence[str], *names: str) -> list[str]:
    """Return the words without these flags and their values."""
    kept = []
    for flag, group in grouped(words):
        if flag not in names:
            kept += group
        elif flag != "--api-key":  # Only it takes several values. After others may come the model.
            kept += group[1:] if "=" in group[0] else group[2:]
    return kept


def gpus_needed(words: Sequence[str]) -> int:
    return math.prod(whole_number(words, name, 1) for name in SIZES)


def limit_memory(words: Sequence[str]) -> tuple[list[str], str | None]:
    """Add a memory limit if the words set none. Return them, and what to tell the user.

    By default vLLM takes all of the GPU's memory, which on a Spark is also all of the system's.
    A fixed size for the KV cache is not enough: vLLM then starts only if 92% of memory is free.
    """
    # Our flag would override a limit in a --config file, so config_file.py handles that case.
    if has_flag(words, MEMORY_SHARE, MEMORY_GIB, CONFIG_FILE):
        return list(words), None
    danger = "without a limit vLLM takes all memory, which can freeze a Spark"
    limit = [MEMORY_SHARE, str(SAFE_MEMORY_SHARE)]
    return [*words, *limit], f"added {' '.join(limit)}: {danger}"


def check_can_span_nodes(words: Sequence[str]) -> None:
    """Refuse flags that conflict with those that `for_node` adds."""
    for name in PER_NODE:
        if has_flag(words, name):
            raise BadInput(f"{name} is set for each node by sparkwheels", "Leave it out.")
    for name in BACKENDS:
        if value_of(words, name) not in (None, "mp"):
            raise BadInput(
                f"with several hosts, {name} can only be mp",
                "Leave it out: the nodes find each other without Ray.",
            )


def for_node(command: Sequence[str], rank: int, nodes: int, gpus: int, head: str) -> list[str]:
    """Return one node's command. If it has no parallel size, tensors are split over all `gpus`."""
    words = list(command)
    if nodes == 1:
        return words
    if not has_flag(words, *SIZES, CONFIG_FILE):
        words += [TENSOR_SIZE, str(gpus)]
    words += ["--nnodes", str(nodes), "--node-rank", str(rank), "--master-addr", head]
    if rank:
        words = [*without(words, HEAD_ONLY), "--headless"]
    return words
