"""The next step for each kind of problem, in terms of profiles and tasks."""

import re
from math import ceil

from sparkwheels.serving.check.dry_run.answer import Memory, Remark
from sparkwheels.serving.check.versions import untested_note

NEWER_VLLM = "Try a newer vLLM with `sparkwheels pins.update`"
PLUGIN = "add the plugin that has it to a profile, as pins/example-plugin.toml shows"
HINTS = {
    "flag": "Correct it or leave it out; `vllm serve --help=all` lists this vLLM's flags.",
    "variable": "Leave it out.",
    "plugin": "Give the profile a version of it that fits this vLLM, or drop it.",
    "model-type": "Give a profile a newer transformers under [runtime] overrides, as "
    "pins/example-transformers.toml shows, and build it. Nothing is compiled again.",
    "remote-code": "If you trust its authors, add: -- --trust-remote-code",
    "architecture": f"{NEWER_VLLM}, or {PLUGIN}.",
    "quantization": f"Use another quantisation of this model, or {PLUGIN}.",
    "package": "Add the package that has {subject} to the profile's [runtime] packages, and build.",
    "config": "vLLM refuses this model with these flags. Change what its message names.",
}
# Parts of the names of flags, variables and back ends that only a fork has.
FORKS = {
    "mxfp4": "It belongs to the gpt-oss fork: use --profile mxfp4.",
    "b12x": "Only the b12x fork has it. Leave it out: this vLLM has --attention-backend B12X, "
    "--linear-backend b12x and --moe-backend b12x.",
}
FOR_COMPILERS = (
    "models.serve compiles them before it loads the model. For any other launcher, name the model "
    "in the profile's `models`, or lower MAX_JOBS."
)
FOR_MODS = "Check it with --engine docker or podman, or leave a mod out with --skip-mod."


def next_step(remark: Remark) -> str:
    for word, hint in FORKS.items():
        is_unknown_name = remark.topic in ("flag", "variable") and word in remark.subject.lower()
        if is_unknown_name or re.search(rf"unknown .*{word}", remark.message, re.IGNORECASE):
            return hint
    if remark.similar:
        return f"Did you mean {remark.similar[0]}?"
    return HINTS.get(remark.topic, "").replace("{subject}", remark.subject)


def for_unanswered(vllm: str, log: str) -> str:
    """Say what to do about a check that did not reach its end."""
    note = untested_note(vllm) if vllm else ""
    steps = [
        note and f"{note}: update sparkwheels, or pin a tested vLLM.",
        "models.serve will try it regardless.",
        log and f"Log: {log}",
    ]
    return " ".join(filter(None, steps))


def for_memory(memory: Memory) -> str:
    """Say what to change when a model does not fit in memory."""
    if memory.longest_context and memory.longest_context < memory.context:
        return f"About {memory.longest_context} tokens fit. Add: -- --max-model-len auto"
    room = memory.budget - memory.working
    if memory.weights < room:
        return "Give it a KV cache that fits what is left, with --kv-cache-memory-bytes."
    more_memory = "a smaller quantisation or a higher --gpu-memory-utilization"
    if room <= 0:
        return f"Use {more_memory}."
    nodes = max(ceil(memory.weights * memory.nodes / room), memory.nodes + 1)
    return f"At this limit it needs at least {nodes} Sparks (--nodes). Else use {more_memory}."
