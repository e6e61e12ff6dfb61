"""Real FlashInfer modules on one node, on two under Ray, and on two of which one is killed.

    python benchmarks/ray_cluster.py [MODULE ...]

It needs root, Docker, ip, two idle cores and the `ray` extra. FlashInfer's wheel and its build
environment come from SPARKWHEELS_HOME, and are made there first if need be. It exits with 1 if a
build fails or the wheels differ; speeds are only printed.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from compare import differences
from ray_nodes import HEAD, Node, lan
from sparkwheels.builder import run, usage
from sparkwheels.builder.budget import GIB, Budget
from sparkwheels.builder.job import Job
from sparkwheels.builder.plan import plan
from sparkwheels.core.home import Home
from sparkwheels.recipes.flashinfer.jit_cache import JitCache, JitModule
from sparkwheels.recipes.flashinfer.serving import SERVING
from sparkwheels.scripts import compiler_launcher
from sparkwheels.util import console, files, process
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project

# Over 20 CPU-minutes of what serving loads: a few long modules, and many short ones.
MODULES = [name for name in SERVING if name.startswith(("batch_prefill_attention_sink", "xqa"))]
CACHE = "flashinfer-jit-cache"
PROFILE = f'extends = "quick"\ndrop = ["{CACHE}.modules"]\n[components.{CACHE}]\nmodules = '
NODE_MEMORY = 6 * GIB
TARGET = 1.7
LEFT_FOR_THE_KILL = 2
SEEDS = ("vault", "cache/environments", "cache/toolchains")


@dataclass(frozen=True)
class Build:
    seconds: float
    wheel: Path
    files: int
    cpu_seconds: float


def main(patterns: Sequence[str]) -> int:
    home, cores = Home.find(), sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    home.work.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(dir=home.work) as folder, lan(Path(folder, "nodes")) as network:
        head, worker = nodes = [network.add(core) for core in cores]
        files.write_text(head.folder / "pins/bench.toml", PROFILE + json.dumps(patterns))
        with chdir(head.folder):
            python_wheel, modules = prepare(Project.open("bench", "docker"))
        for node in nodes:
            for seed in (*SEEDS, python_wheel.parent.relative_to(home.root)):
                (node.home.root / seed).parent.mkdir(parents=True, exist_ok=True)
                process.run(["cp", "-al", home.root / seed, node.home.root / seed])

        alone = build(head, Path(folder, "alone.whl"))
        known = usage.known_costs(head.home)
        parts = head.home.parts.rename(Path(folder, "parts"))

        for node in nodes:
            node.start_ray(NODE_MEMORY)
        forget(nodes, python_wheel)
        spread = build(head, Path(folder, "spread.whl"), "--ray", HEAD)

        forget(nodes, python_wheel)
        modules.sort(
            key=lambda m: sum(compiler_launcher.estimate(path, known, [])[1] for path in m.objects)
        )
        for module in modules[LEFT_FOR_THE_KILL:]:
            files.link_or_copy(parts / module.kept.name, head.home.parts / module.kept.name)
        survived = build(
            head, Path(folder, "survived.whl"), "--ray", HEAD, during=lambda d: kill(worker, d)
        )
        faults = [differences(alone.wheel, other.wheel) for other in (spread, survived)]

    same = ["; ".join(found) or "the same as one node's" for found in faults]
    rows = [
        ("modules", f"{len(modules)}: {alone.files} files, {alone.cpu_seconds:.0f} CPU-seconds"),
        ("one node, no Ray", console.duration(alone.seconds)),
        ("two nodes", f"{console.duration(spread.seconds)}, {spread.cpu_seconds:.0f} CPU-seconds"),
        ("ratio", f"{alone.seconds / spread.seconds:.2f} (target {TARGET})"),
        ("  if Ray and listing cost nothing", f"{2 * alone.cpu_seconds / spread.cpu_seconds:.2f}"),
        ("two nodes' wheel", same[0]),
        ("worker killed mid-compile", f"finished in {console.duration(survived.seconds)}"),
        ("that wheel", same[1]),
        ("load average at the end", f"{os.getloadavg()[1]:.1f}"),
    ]
    console.show(console.table(("measured", ""), rows))
    return int(any(faults))


def prepare(project: Project) -> tuple[Path, list[JitModule]]:
    """Make FlashInfer's own wheel and the build environment, and list the modules. Not timed."""
    targets, budget = plan(project.loaded, project.host, current_lock(project)), Budget.choose()
    built = run.build_all(project.loaded, project.host, [targets["flashinfer"]], {}, budget)
    wheel = built["flashinfer"].path
    job = Job(project.loaded, project.host, targets[CACHE], budget)
    job.needed = {"flashinfer": wheel}
    run.prepare(project.host, [job])
    assert isinstance(job.target.recipe, JitCache)
    modules = job.target.recipe.list_modules(job)
    files.remove(job.root)
    return wheel, modules


def build(
    head: Node,
    keep: Path,
    *flags: str,
    during: Callable[["subprocess.Popen[bytes]"], None] = lambda _: None,
) -> Build:
    """Time the whole command, from its start to the wheel in the head's store."""
    words = ["wheels.flashinfer", "--profile=bench", "--engine=docker", "--offline", "--json"]
    start = time.monotonic()
    with subprocess.Popen(head.sparkwheels(*words, *flags), stdout=subprocess.PIPE) as driver:
        during(driver)
        report = json.loads(driver.communicate()[0])
    seconds = time.monotonic() - start
    if driver.returncode:
        sys.exit(driver.returncode)
    [wheel] = (wheel["path"] for wheel in report["wheels"] if wheel["component"] == CACHE)
    files.link_or_copy(Path(wheel), keep)
    return Build(seconds, keep, report["compiles"]["files"], report["compiles"]["cpu_seconds"])


def forget(nodes: Sequence[Node], python_wheel: Path) -> None:
    """Remove all that the last build left: compiled files, their costs, and the index's store."""
    head = nodes[0]
    process.run(head.sparkwheels("index.down"))
    for home in (node.home for node in nodes):
        built = [path for path in home.wheels.iterdir() if path.name != python_wheel.parent.name]
        for path in (*built, home.parts, home.index, home.cache / "ccache"):
            files.remove(path)
        files.remove(home.cache / "costs.json")
    process.run(head.sparkwheels("index.up", f"--host={head.address}", "--upstream=off"))


def kill(worker: Node, driver: "subprocess.Popen[bytes]") -> None:
    """Kill the worker as soon as it has a compiler."""
    ledger = worker.home.root / "run/ledger"
    files.remove(ledger)
    while not any(ledger.glob("*")):
        if driver.poll() is not None:
            sys.exit("The worker was given no module, so its loss would prove nothing.")
        time.sleep(0.2)
    worker.kill()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODULES))
