"""A throwaway workspace and home that start as hard links to the user's, and so start warm."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparkwheels.builder import run, store
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.job import Job
from sparkwheels.builder.plan import plan
from sparkwheels.core.home import Home
from sparkwheels.util import files, process
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project

PROFILE = "bench"


@dataclass(frozen=True)
class Lab:
    root: Path
    home: Home
    parent: str

    def profile(self, text: str = "") -> None:
        files.write_text(self.root / f"pins/{PROFILE}.toml", f'extends = "{self.parent}"\n{text}')

    def patch(self, component: str, path: str, line: str) -> str:
        """Put a line, new for each run, at the top of a file. Returns the profile's table."""
        project, tree = Project.open(self.parent), self.root / "original"
        source = plan(project.loaded, project.host, current_lock(project))[component].source
        assert source is not None
        project.profile.components[component].lay_out(project.vault, source, tree, [path])
        first = files.read_text(tree / path).partition("\n")[0]
        files.remove(tree)
        hunk = f"@@ -1 +1,2 @@\n+{line.format(time.time_ns())}\n {first}\n"
        patch = self.root / f"patches/{component}.patch"
        files.write_text(patch, f"--- a/{path}\n+++ b/{path}\n{hunk}")
        return f'[components.{component}]\npatches = ["{patch.name}"]\n'

    def task(
        self, name: str, *words: str, profile: str = PROFILE, **env: str
    ) -> tuple[float, dict[str, Any]]:
        """Run the real command, and return its wall time and result."""
        argv = [sys.executable, "-m", "sparkwheels", name, "--profile", profile, "--json", *words]
        start = time.monotonic()
        output = subprocess.check_output(argv, env=os.environ | env)
        return time.monotonic() - start, json.loads(output)

    def disk(self) -> int:
        """Return the bytes that the home takes, counting hard links once."""
        return int(process.run(["du", "--summarize", "--block-size=1", self.home.root]).split()[0])

    @contextmanager
    def builder(self, component: str, profile: str = PROFILE) -> Iterator[Job]:
        """The component's own container and patched tree, for upstream's commands to run in."""
        project = Project.open(profile)
        targets = plan(project.loaded, project.host, current_lock(project))
        found = {n: store.find(self.home, targets[n]) for n in targets[component].recipe.needs}
        job = Job(project.loaded, project.host, targets[component], Budget.choose())
        run.prepare(project.host, [job])
        job.needed = {name: result.path for name, result in found.items() if result}
        yield job
        files.remove(job.root)


@contextmanager
def open_lab(parent: str) -> Iterator[Lab]:
    usual = Home.find()
    # Whatever has to be compiled first is worth keeping.
    subprocess.run(
        [sys.executable, "-m", "sparkwheels", "wheels.all", "--profile", parent],
        check=True,
        stdout=sys.stderr,
    )
    with tempfile.TemporaryDirectory(dir=usual.root, prefix="bench-") as folder, chdir(folder):
        lab = Lab(Path(folder), Home(Path(folder, "home")), parent)
        lab.home.root.mkdir()
        # A hard link changes a file's ctime, and uv would then unpack every wheel again.
        lab.home.vault.symlink_to(usual.vault)
        process.run(["cp", "-al", usual.cache, usual.wheels, usual.index, lab.home.root])
        os.environ["SPARKWHEELS_HOME"] = str(lab.home.root)
        os.environ.pop("SPARKWHEELS_INDEX_URL", None)
        lab.profile()
        lab.task("wheels.all")
        yield lab


def timed(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start
