"""Compile one file of each kind for a Spark twice: with native compilers, and fully emulated.

    python benchmarks/cross_twins.py [module] [fatbin] [kernel]

Run it on x86_64, after `wheels.build --profile core --component flashinfer`. It prints the
compilers' CPU time, and exits with 1 unless both ways give the same bytes.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sparkwheels.builder import run, store, usage
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.job import Job
from sparkwheels.builder.plan import plan
from sparkwheels.engines import Sandbox, StepFailed
from sparkwheels.engines.container import ContainerEngine
from sparkwheels.recipes.context import Costs
from sparkwheels.util import console, files
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project

KERNEL = "pos_encoding_kernels.cu.o"
# Takes ninja's place in vLLM's build. Asked to compile, it makes KERNEL alone, and then fails.
ONE_OBJECT = f"""#!/bin/sh
ninja=/sparkwheels/env/bin/ninja
case "$*" in "-C build -j"*) ;; *) exec $ninja "$@" ;; esac
$ninja -C build "$($ninja -C build -t targets all | grep -o '^[^:]*/{KERNEL}')"
exit 1
"""


class UncachedJob(Job):
    def compile(self, sandbox: Sandbox, doing: str, *argv: str, costs: Costs = ()) -> None:
        super().compile(sandbox.adding({"CCACHE_DISABLE": "1"}), doing, *argv, costs=costs)


def compile_module(job: Job) -> Path:
    part = next(part for part in job.target.recipe.parts(job) if part.name.startswith("xqa"))
    part.build(job)
    return part.kept


def compile_fatbin(job: Job) -> Path:
    smallest = job.target.recipe.parts(job)[-1]
    smallest.build(job)
    return smallest.kept


def compile_kernel(job: Job) -> Path:
    files.write_text(ninja := job.root / "bin/ninja", ONE_OBJECT)
    ninja.chmod(0o755)
    with suppress(StepFailed):
        job.target.recipe.build(job)
    [built] = job.root.glob(f"build/**/{KERNEL}")
    return built


CASES: dict[str, tuple[str, Callable[[Job], Path]]] = {
    "module": ("flashinfer-jit-cache", compile_module),
    "fatbin": ("vllm", compile_fatbin),
    "kernel": ("vllm", compile_kernel),
}


def measure(case: str, native: bool) -> tuple[str, float]:
    """Return the hash of what was compiled, and the compilers' CPU seconds."""
    component, compile_one = CASES[case]
    project = Project.open("core", platform="linux/arm64")
    assert isinstance(project.engine, ContainerEngine)
    if not native:
        project.engine.native_tools = ()
    assert project.engine.has_native_tools == native
    target = plan(project.loaded, project.host, current_lock(project))[component]
    with project.home.scratch("twins") as folder:
        job = UncachedJob(project.loaded, project.host, target, Budget.choose("1"), folder / "job")
        job.parts_folder = folder / "parts"
        needed = {name: store.find(project.home, need) for name, need in target.needs.items()}
        job.needed = {name: built.path for name, built in needed.items() if built}
        run.prepare(project.host, [job])
        digest = files.sha256(compile_one(job))
        compiles = usage.Usage.read(job.root).compiles
    return digest, sum(c.seconds for c in compiles if case != "kernel" or KERNEL in c.file)


def main(cases: list[str]) -> int:
    differing = 0
    for case in cases:
        (ours, fast), (twin, slow) = measure(case, native=True), measure(case, native=False)
        verdict = "the same bytes" if ours == twin else "DIFFERENT BYTES"
        console.show(f"{case}: {fast:.1f} s native, {slow:.1f} s emulated; {verdict}")
        differing += ours != twin
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(CASES)))
