"""Compare the compilers' CPU time for aarch64 and for x86_64, on a sample of profile `spark`.

    python benchmarks/cross_cost.py [FILES]

Run it on x86_64, after `wheels.all --platform linux/arm64`. Hosts differ more than the two targets
do, so each file is compiled for both at the same time.
"""

import sys
from bisect import bisect
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from statistics import harmonic_mean

from cross_lab import UncachedJob
from sparkwheels.builder import usage
from sparkwheels.util import console
from sparkwheels.workflows.project import Project

PLATFORMS = ("linux/arm64", "linux/amd64")
COMPONENTS = ("flashinfer-jit-cache", "vllm")
Build = dict[str, tuple[UncachedJob, str]]  # Each file's job and ninja target, by its short name.


def configure(platform: str, folder: Path) -> Build:
    project = Project.open("spark", platform=platform)
    build: Build = {}
    for component in COMPONENTS:
        job = UncachedJob(project, component, folder / platform / component)
        build |= {name: (job, target) for name, target in job.configure().items()}
    return build


def sample(seconds: dict[str, float], count: int) -> list[str]:
    """Return the files that are met at even steps through the build's CPU time."""
    names = sorted(seconds)
    ends = list(accumulate(seconds[name] for name in names))
    step = ends[-1] / count
    return [names[bisect(ends, (index + 0.5) * step)] for index in range(count)]


def compile_file(build: Build, name: str) -> float:
    job, target = build[name]
    return job.compile_object(target)


def main(count: int) -> None:
    home = Project.open("spark").home
    with home.scratch("cross-cost") as folder, ThreadPoolExecutor() as pool:
        builds = list(pool.map(configure, PLATFORMS, [folder, folder]))
        recorded = {
            name: seconds
            for name, (_, seconds) in usage.known_costs(home).items()
            if all(name in build for build in builds)
        }
        console.show(f"{len(recorded)} files took {sum(recorded.values()) / 60:.0f} min")
        console.show("aarch64 then, aarch64 now, x86_64 now, ratio")
        ratios = []
        for name in sample(recorded, count):
            arm, x86 = pool.map(compile_file, builds, [name, name])
            ratios.append(arm / x86)
            console.show(f"{recorded[name]:.0f} {arm:.0f} {x86:.0f} {arm / x86:.2f} {name}")
    # Each file stands for an equal share of aarch64's time, so this is the ratio of the totals.
    console.show(f"aarch64 takes {harmonic_mean(ratios):.2f} times the CPU time of x86_64")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 12)
