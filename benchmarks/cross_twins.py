"""Compile one file of each kind for a Spark twice: with native compilers, and fully emulated.

    python benchmarks/cross_twins.py [module] [fatbin] [kernel]

Run it on x86_64, after `wheels.build --profile core --component flashinfer`. It prints the
compilers' CPU time, and exits with 1 unless both ways give the same bytes.
"""

import sys
from collections.abc import Callable
from pathlib import Path

from cross_lab import UncachedJob
from sparkwheels.builder import usage
from sparkwheels.engines.container import ContainerEngine
from sparkwheels.util import console, files
from sparkwheels.workflows.project import Project

KERNEL = "pos_encoding_kernels.cu.o"


def compile_module(job: UncachedJob) -> Path:
    part = next(part for part in job.target.recipe.parts(job) if part.name.startswith("xqa"))
    part.build(job)
    return part.kept


def compile_fatbin(job: UncachedJob) -> Path:
    smallest = job.target.recipe.parts(job)[-1]
    smallest.build(job)
    return smallest.kept


def compile_kernel(job: UncachedJob) -> Path:
    [target] = {target for target in job.configure().values() if target.endswith(KERNEL)}
    job.compile_object(target)
    return job.root / "build" / target


CASES: dict[str, tuple[str, Callable[[UncachedJob], Path]]] = {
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
    with project.home.scratch("twins") as folder:
        job = UncachedJob(project, component, folder)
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
