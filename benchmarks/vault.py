"""Checking out and patching vLLM from a warm vault, beside tar and git on the same files.

    python benchmarks/vault.py

It takes the sdist and the patches of the `core` profile, and makes a git repository of that sdist.
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from sparkwheels import patches
from sparkwheels.core.home import Home
from sparkwheels.core.pins import Source
from sparkwheels.sources import Vault, git, select_sdist
from sparkwheels.util import console, process
from sparkwheels.workflows.project import Project

RUNS = 5


def main(scratch: Path) -> None:
    project = Project.open("core")
    recipe, tree, repository = project.profile.components["vllm"], scratch / "t", scratch / "vllm"
    vault = Vault(Home(scratch / "home"))
    sdist = select_sdist(vault.pin_package(recipe.sdist))
    vault.lay_out(sdist, repository)
    for words in (["init"], ["add", "--all", "--force"], ["commit", "--message=vLLM"], ["gc"]):
        git.run(repository, "-c", "gc.auto=0", *words)
    commit = vault.pin_git(str(repository), "HEAD")

    def ours(source: Source) -> None:
        vault.lay_out(source, tree)
        patches.apply(project.loaded.patches_for("vllm", None), tree, recipe.includes)

    def seconds(work: Callable[[], object]) -> float:
        tree.mkdir()
        start = time.monotonic()
        work()
        taken = time.monotonic() - start
        shutil.rmtree(tree)
        return taken

    cases: dict[str, tuple[Source, list[str | Path]]] = {
        "sdist": (sdist, ["tar", "-xf", vault.file(sdist), "-C", tree]),
        "git": (commit, ["git", "clone", "--quiet", repository, tree]),
    }
    rows = []
    for name, (source, argv) in cases.items():
        works: list[Callable[[], object]] = [partial(ours, source), partial(process.run, argv)]
        mine, plain = map(median, zip(*([*map(seconds, works)] for _ in range(RUNS)), strict=True))
        rows.append((name, f"{mine:.1f} s", f"{argv[0]} {plain:.1f} s", f"{mine / plain:.1f}"))
    console.show(console.table(["source", "checked and patched", "unpatched", "ratio"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
