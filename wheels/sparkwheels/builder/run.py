"""Build targets in parallel. Sources are fetched and patched first, so those errors come early."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from sparkwheels.builder import store, usage
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.finalize import finalize_wheel
from sparkwheels.builder.job import Job
from sparkwheels.builder.plan import Target
from sparkwheels.builder.store import Result
from sparkwheels.builder.system import require_system_packages
from sparkwheels.lock import environments
from sparkwheels.lock.environments import BuildHost
from sparkwheels.profile.loaded import LoadedProfile
from sparkwheels.util import console, files
from sparkwheels.util.errors import Failure, about, raise_all


def build_all(
    profile: LoadedProfile,
    host: BuildHost,
    targets: Sequence[Target],
    ready: Mapping[str, Result],
    budget: Budget,
    meanwhile: Callable[[], None] = lambda: None,
) -> dict[str, Result]:
    """Build `targets`. `ready` holds the finished wheels that they may depend on.

    `meanwhile` is other work to do while they are built.
    """
    results = dict(ready)
    with ExitStack() as stack:
        # Every run takes its locks in the same order, so two runs cannot deadlock.
        for target in sorted(targets, key=lambda target: target.key):
            stack.enter_context(host.home.exclusive(target.key, f"building {target.name}"))
            if found := store.find(host.home, target):
                results[target.name] = found
        missing = [target for target in targets if target.name not in results]
        jobs = [Job(profile, host, target, budget) for target in missing]
        prepare(host, jobs)
        return results | _build_in_parallel(host, jobs, results, meanwhile)


def prepare(host: BuildHost, jobs: Sequence[Job]) -> None:
    """Fetch and patch everything. No later step needs the network."""
    require_system_packages(host, [job.target.recipe for job in jobs])
    owners = {
        source: job.target.name
        for job in jobs
        for source in (*job.target.sources(), *job.twins.values())
    }
    host.vault.fetch_all(owners, owners)
    with ThreadPoolExecutor() as pool:
        raise_all([failure for failure in pool.map(_lay_out, jobs) if failure])
    if any(job.target.environment for job in jobs):
        environments.installer(host, jobs[0].log)  # Makes the builder image, and fetches uv.
    for job in jobs:
        with about(job.target.name):
            job.target.recipe.fetch(job)


def _lay_out(job: Job) -> Failure | None:
    """Write a job's patched source tree. Return any failure, so that all are reported together."""
    name = job.target.name
    usage.save_costs(job.host.home, usage.Usage.read(job.root))  # Those of a run that was killed.
    for leftover in (job.root, job.log):
        files.remove(leftover)
    job.root.mkdir(parents=True)
    try:
        with about(name):
            statuses = job.lay_out_source()
    except Failure as failure:
        return failure
    for status in statuses:
        if status.state != "applies":
            console.warn(f"{name}: patch {status}")
    return None


def _build_in_parallel(
    host: BuildHost, jobs: Sequence[Job], ready: Mapping[str, Result], meanwhile: Callable[[], None]
) -> dict[str, Result]:
    futures: dict[str, Future[Result]] = {}

    def build_after_dependencies(job: Job) -> Result:
        names = job.target.all_needs()
        job.needed = {name: (ready.get(name) or futures[name].result()).path for name in names}
        return build_one(job)

    with ThreadPoolExecutor(len(jobs) + 1) as pool:
        try:
            for job in jobs:
                futures[job.target.name] = pool.submit(build_after_dependencies, job)
            work: list[Future[Any]] = [*futures.values(), pool.submit(meanwhile)]
            done, _ = wait(work, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()
        except BaseException:
            host.engine.stop()
            raise
    return {name: future.result() for name, future in futures.items()}


def build_one(job: Job) -> Result:
    """Run a job's recipe, and store its wheel. A failed build keeps its folder for debugging."""
    start, home, target = time.monotonic(), job.host.home, job.target
    overrides = job.profile.settings.overrides()
    try:
        contents = target.recipe.build(job)
        wheel = finalize_wheel(contents, target, overrides, job.root / "final")
    finally:
        used = usage.Usage.read(job.root)
        usage.save_costs(home, used)
    store.keep(home, wheel, parts=[part.name for part in job.used_parts if part.exists()])
    files.discard(job.root)
    result = store.find(home, target)
    assert result is not None
    action: store.Action = "repacked" if contents.repacked else "built"
    console.say(f"{target.name}: {action}")
    return replace(result, action=action, seconds=time.monotonic() - start, usage=used)
