"""What can be said of a Python exception that no signature knows: by its type, or by its frames."""

import re

from sparkwheels.explain import tracebacks
from sparkwheels.explain.line import Line
from sparkwheels.explain.log import Block
from sparkwheels.explain.signatures import Match, Rank, Signature

NAME = "python-exception"
# Each has a pattern for the exception's line, the cause and the next step.
BY_TYPE = (
    (
        r"ModuleNotFoundError: No module named '(?P<module>\w+)'"
        r"|\S*PackageNotFoundError: No package metadata was found for (?P<project>\S+)",
        "The Python package $module$project is not installed.",
        "Install the package that provides it. For a release, add it to `packages` in [runtime].",
    ),
    (
        r"ModuleNotFoundError: No module named '(?P<module>\w+)\."
        r"|ImportError: cannot import name '\w+' from '(?P<source>\w+)"
        r"|AttributeError: module '(?P<owner>\w+)[\w.]*' has no attribute",
        "The installed $module$source$owner lacks a name that the code above expects, so the two "
        "are most likely of versions that do not fit together.",
        "Install one whole release. `sparkwheels doctor` lists the packages that differ from it.",
    ),
    (
        r"TypeError: (?P<function>[\w.<>]+)\(\) (got an unexpected keyword argument"
        r"|missing \d+ required|takes .* positional arguments? but)",
        "$function() does not take the arguments that its caller gives. Most often the two are of "
        "different versions, as with a patched file or a plug-in, or a setting is unknown to it.",
        "Check the argument against your settings, and drop any mod or mounted file that was made "
        "for another version. `sparkwheels doctor` lists what differs from the release.",
    ),
    (
        r"AttributeError: '(?P<config>\w+Config)' object has no attribute '(?P<field>\w+)'",
        "$config has no `$field`. Most often vLLM, transformers and the model's own files are of "
        "versions that do not fit together.",
        "Use the versions that the model's card names, and drop any mod that was made for others.",
    ),
)
# Each has a pattern for any frame of the traceback. The first that fits is used.
BY_FRAME = (
    (
        r'\A.*multiprocessing/synchronize\.py", line \d+, in __setstate__$',
        "A new process could not open its parent's semaphore: the parent had already ended, or "
        "something removed the semaphore from /dev/shm.",
        "Look for an earlier error of the parent. With --ipc=host, a logout can empty /dev/shm; "
        "`loginctl enable-linger` prevents that.",
    ),
    (
        r'\A.*shm_broadcast\.py", line \d+, in (timeout_ms|recv)$',
        "It was raised while one vLLM process waited for another, which hung or was too slow.",
        "Read every node's log and `dmesg`, and run `sparkwheels doctor --hosts A,B`.",
    ),
    (
        r"/transformers_modules/",
        "It was raised in the model's own code, which most often was written for an older "
        "transformers.",
        "Leave out --trust-remote-code if vLLM knows the model. Otherwise override transformers "
        "with the version in its config.json, as in pins/example-transformers.toml.",
    ),
    (
        r"deep_gemm",
        "It was raised in DeepGEMM, much of which does not support a GB10.",
        "Try VLLM_USE_DEEP_GEMM=0. A model that cannot do without it needs another vLLM.",
    ),
    (
        r"/(fastsafetensors|instanttensor)/",
        "It was raised in the loader that --load-format chose.",
        "Try --load-format safetensors.",
    ),
    (
        r", in unify_kv_cache_spec_page_size$",
        "It was raised while vLLM gave every layer's KV cache one page size, which fails for some "
        "hybrid models and draft models.",
        "Leave out --block-size and --kv-cache-dtype, or try without speculative decoding.",
    ),
    (
        r", in (load_weights|\w*weight_loader\w*|process_weights_after_loading)$",
        "It was raised while vLLM read the weights, which most often means that this version does "
        "not know the checkpoint's layout or quantisation.",
        "Use the vLLM version and flags that the model's card names, or another checkpoint.",
    ),
    (
        r"/spec_decode/",
        "It was raised in speculative decoding.",
        "Try without --speculative-config.",
    ),
    (
        r", in (capture_model|profile_cudagraph_memory)$",
        "It was raised while vLLM recorded its CUDA graphs.",
        "Try --enforce-eager, which is slower but records none.",
    ),
)
OTHERWISE = (
    "No known cause matches; this is the Python exception that the run did not get past.",
    "Read the traceback that ends there.",
)


def match_exception(block: Block, line: Line) -> Match:
    cause, next_step, values = _describe(block, line)
    signature = Signature(
        name=NAME, rank=Rank.SYMPTOM, pattern=tracebacks.EXCEPTION, cause=cause, next_step=next_step
    )
    frame = tracebacks.last_frame(block, line)
    evidence = (*([frame] if frame else []), line, *tracebacks.details(block, line))
    return Match(signature, Rank.SYMPTOM, block, line, evidence, values)


def _describe(block: Block, line: Line) -> tuple[str, str, dict[str, str]]:
    for pattern, cause, next_step in BY_TYPE:
        if found := re.match(pattern, line.text):
            return cause, next_step, found.groupdict(default="")
    frames = "\n".join(tracebacks.frames(block, line))
    for pattern, cause, next_step in BY_FRAME:
        if re.search(pattern, frames, re.MULTILINE):
            return f"No known cause matches this exception. {cause}", next_step, {}
    return *OTHERWISE, {}
