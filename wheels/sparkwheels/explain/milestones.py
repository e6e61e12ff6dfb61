"""The lines that tell how far a run got."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sparkwheels.explain.line import Line
from sparkwheels.explain.log import LogSpan


class Milestone(NamedTuple):
    """Lines that hold one of `needles`, and begin with `pattern`."""

    needles: tuple[str, ...]
    pattern: re.Pattern[str]

    def lines_in(self, span: LogSpan, *, backwards: bool = False) -> Iterator[Line]:
        lines = span.lines_with(self.needles, backwards=backwards)
        return (line for line in lines if self.pattern.match(line.text))


def _milestone(*beginnings: str, **patterns: tuple[str, str]) -> Milestone:
    """Take exact beginnings of lines, and named pairs of a needle and a pattern."""
    pairs = [(text, re.escape(text)) for text in beginnings] + list(patterns.values())
    return Milestone(tuple(pair[0] for pair in pairs), re.compile("|".join(p[1] for p in pairs)))


# vLLM was started, perhaps not for the first time in this log.
LAUNCHED = _milestone("non-default args: ")

# Every process has come through start-up, so all that went wrong before was survived.
STARTED = _milestone(
    "init engine (profile",
    "Starting vLLM server on",
    "Starting vLLM API server",
    uvicorn=("Application startup complete", r"(INFO: +)?Application startup complete"),
)

# One process has gone on to a later stage, or has done useful work.
PROGRESS = _milestone(
    "Resolved architecture: ",
    "Initializing a V1 LLM engine",
    "Starting to load model",
    "Loading model from scratch",
    "Loading weights took",
    "Model loading took",
    "torch.compile took",
    "torch.compile takes",
    "Available KV cache memory",
    "GPU KV cache size",
    "Graph capturing finished",
    "Successfully installed ",
    "-- Build files have been written",
    joined=("distributed_init_method=", r"world_size=\d+ rank="),
    uv=("Installed ", r"Installed \d+ packages? in "),
    answered=("POST /", r'(INFO: +)?\S+ - "POST /\S+ HTTP/[\d.]+" 200'),
    tokens=(
        "Avg generation throughput",
        r"(Engine \d+: )?Avg prompt throughput: (?!0\.0 .* generation throughput: 0\.0 )",
    ),
)

# vLLM is giving up. Other processes may log progress for a while yet, which means nothing.
DYING = _milestone(
    "EngineCore failed to start",
    "EngineCore encountered a fatal error",
    "EngineCore hit an exception",
    "WorkerProc failed",
    "WorkerProc hit an exception",
    "RayWorkerProc failed",
    "Error executing method",
    "Dumping input data for V1 LLM engine",
)
