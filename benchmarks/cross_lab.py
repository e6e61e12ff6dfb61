"""Compile single files of a real build, for the benchmarks that compare ways to compile."""

from contextlib import suppress
from pathlib import Path

from sparkwheels.builder import run, store, usage
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.job import Job
from sparkwheels.builder.plan import plan
from sparkwheels.engines import Sandbox, StepFailed
from sparkwheels.recipes.context import Costs
from sparkwheels.scripts.compiler_launcher import short_name
from sparkwheels.util import files
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project

NINJA = "/sparkwheels/env/bin/ninja"
# Takes ninja's place. Asked to compile, it writes down its build file and targets, and fails.
LIST_TARGETS = f"""#!/bin/sh
case "$*" in "-C build -j"* | "-f modules.ninja -j"*) ;; *) exec {NINJA} "$@" ;; esac
echo "$1 $2" >ninja-options.txt
{NINJA} "$1" "$2" -t targets all >targets.txt
exit 1
"""


class UncachedJob(Job):
    """A job that reuses nothing: it has no ccache, and no kept parts."""

    def __init__(self, project: Project, component: str, folder: Path) -> None:
        target = plan(project.loaded, project.host, current_lock(project))[component]
        super().__init__(project.loaded, project.host, target, Budget.choose("2"), folder / "job")
        self.parts_folder = folder / "parts"
        needed = {name: store.find(project.home, need) for name, need in target.needs.items()}
        self.needed = {name: built.path for name, built in needed.items() if built}
        run.prepare(project.host, [self])

    def compile(self, sandbox: Sandbox, doing: str, *argv: str, costs: Costs = ()) -> None:
        self.compile_sandbox = sandbox
        super().compile(sandbox.adding({"CCACHE_DISABLE": "1"}), doing, *argv, costs=costs)

    def configure(self) -> dict[str, str]:
        """Run the build up to its first compile. Return ninja's targets, by their short names."""
        files.write_text(ninja := self.root / "bin/ninja", LIST_TARGETS)
        ninja.chmod(0o755)
        with suppress(StepFailed):
            self.target.recipe.build(self)
        lines = (self.root / "targets.txt").read_text().splitlines()
        targets = (line.partition(":")[0] for line in lines)
        return {short_name(target): target for target in targets}

    def compile_object(self, target: str) -> float:
        """Compile one of the targets that `configure` returned, and return the CPU seconds."""
        options = (self.root / "ninja-options.txt").read_text().split()
        self.compile(self.compile_sandbox, "compiling", NINJA, *options, target)
        return usage.Usage.read(self.root).compiles[-1].seconds
