"""Compile the FlashInfer modules that a release lacks, before the weights fill the memory.

vLLM would compile them beside the weights, on every node, and log nothing while it does.
"""

import os
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from sparkwheels.builder.budget import RESERVE_AT_LEAST
from sparkwheels.deploy.containers.launch import (
    ContainerPlan,
    LaunchOptions,
    Placement,
    plan_container,
)
from sparkwheels.deploy.containers.run import run_together
from sparkwheels.engines.commands import ContainerSpec
from sparkwheels.engines.sandbox import NINJA_PROGRESS, NOTICE
from sparkwheels.recipes.flashinfer.costs import FILE_COSTS
from sparkwheels.recipes.flashinfer.jit_cache import LISTING
from sparkwheels.scripts.compiler_launcher import DEFAULT_MEMORY
from sparkwheels.serving.running import clashes
from sparkwheels.util import console, script_call
from sparkwheels.util.errors import Failure
from sparkwheels.util.script_call import ScriptCall

BUILD_MODULES = Path(__file__).with_name("build_modules.py")
LAST_LINES = 12


def build_call(names: Sequence[str], budget: int) -> ScriptCall:
    """Return the call that compiles these modules in an image, in `budget` bytes of memory."""
    costs = [*((glob, memory) for glob, memory, _ in FILE_COSTS), ("*", DEFAULT_MEMORY)]
    generator = (LISTING / "by_name.py").read_text(encoding="utf-8")
    arguments = {"names": list(names), "budget": budget, "costs": costs, "generator": generator}
    return ScriptCall(BUILD_MODULES, "build", arguments)


def compile_modules(
    placement: Placement, options: LaunchOptions, env: Mapping[str, str], names: Sequence[str]
) -> None:
    """Compile modules into a node's cache. One that fails is left for vLLM to try."""
    budget = clashes.unclaimed_memory(placement.node) - RESERVE_AT_LEAST
    spec = ContainerSpec(
        placement.reference,
        script_call.loader("python3", "-u"),
        name=f"sparkwheels-compile-{os.urandom(4).hex()}",
        env=env,
        secrets={script_call.VARIABLE: build_call(names, budget).line},
    )
    last_lines: deque[str] = deque(maxlen=LAST_LINES)
    label = f"Compiling {len(names)} FlashInfer module(s) on {placement.node.host}"
    with console.progress(label) as report:

        def on_line(_: ContainerPlan, line: str) -> None:
            if step := NINJA_PROGRESS.match(line):
                report(int(step[1]), int(step[2]))
            elif line.startswith(NOTICE):
                console.say(line.removeprefix(NOTICE))
            else:
                last_lines.append(line[:200])

        try:
            run_together([plan_container(placement, options, spec)], on_line, one_service=False)
        except Failure:
            console.warn("\n".join(["vLLM will compile what is still missing:", *last_lines]))
