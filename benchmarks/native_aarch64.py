"""Compile the PTX in vLLM's aarch64 wheel with this machine's ptxas, and audit it for a GB10.

    python benchmarks/native_aarch64.py

This calls vLLM's recipe directly, because `wheels.vllm` would run aarch64's ptxas under QEMU to
make that wheel on x86_64. Finished fatbins are kept in SPARKWHEELS_HOME, so a stopped run resumes.
It exits with 1 if the audit has a finding.
"""

import subprocess
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from sparkwheels.builder import run, usage
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.finalize import finalize_wheel
from sparkwheels.builder.job import Job
from sparkwheels.builder.plan import plan
from sparkwheels.core.home import Home
from sparkwheels.lock.model import source_of
from sparkwheels.lock.resolve import SPARK
from sparkwheels.util import console, files
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project

PROFILE = 'extends = "quick"\n[components.vllm]\nptx = "native"\n'


def main() -> int:
    with Home.find().scratch("native") as folder, chdir(folder):
        files.write_text(folder / "pins/native.toml", PROFILE)
        wheel, used = build_for_a_spark(Project.open("native"), folder)
        console.show(
            f"{len(used.compiles)} runs of NVIDIA's tools: {console.duration(used.cpu_seconds)} "
            f"of CPU, and at most {console.size(used.peak_memory)} of memory"
        )
        audit = ["wheels.audit", f"--wheel={wheel}", "--arch=12.1a", "--driver=580"]
        return subprocess.run([sys.executable, "-m", "sparkwheels", *audit]).returncode


def build_for_a_spark(project: Project, folder: Path) -> tuple[Path, usage.Usage]:
    """Run vLLM's recipe in this machine's builder, on the wheel that a Spark would take."""
    lock = current_lock(project)
    target = plan(project.loaded, project.host, lock)["vllm"]
    target = replace(target, source=source_of(target.recipe, target.locked.source, *SPARK))
    job = Job(project.loaded, project.host, target, Budget.choose(), folder / "build")
    run.prepare(project.host, [job])
    wheel = finalize_wheel(target.recipe.build(job), target, [], folder)
    return wheel, usage.Usage.read(job.root)


if __name__ == "__main__":
    sys.exit(main())
