"""Build targets side by side, after all that can fail quickly has had its chance to."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace

from sparkwheels import console, environments, files
from sparkwheels.build import store, usage
from sparkwheels.build.budget import Budget
from sparkwheels.build.job import Job
from sparkwheels.build.seal import seal
from sparkwheels.build.store import Result
from sparkwheels.errors import Failure, raise_all
from sparkwheels.lock.refresh import overrides_of
from sparkwheels.plan import Target
from sparkwheels.project import Project
from sparkwheels.sources.faults import about


def build_all(
    project: Project, targets: Sequence[Target], ready: Mapping[str, Result], budget: Budget
) -> dict[str, Result]:
    """`ready` has the wheels that the targets need and that are not among them."""
    results = dict(ready)
    with ExitStack() as stack:
        for target in sorted(targets, key=lambda target: target.key):  # One order: no deadlock.
            stack.enter_context(project.home.exclusive(target.key, f"building {target.component}"))
            if found := store.find(project.home, target):
                results[target.component] = found
        jobs = [Job(project, t, budget, {}) for t in targets if t.component not in results]
        prepare(project, jobs)
        return results | _side_by_side(project, jobs, results)


def prepare(project: Project, jobs: Sequence[Job]) -> None:
    """Fetch and patch everything. No later step needs the network."""
    owners = {source: job.target.component for job in jobs for source in job.target.sources()}
    project.vault.fetch_all(owners, owners)
    with ThreadPoolExecutor() as pool:
        raise_all([fault for fault in pool.map(_lay_out, jobs) if fault])
    if any(job.target.environment for job in jobs):
        project.engine.search_path()  # Makes the builder image.
        environments.uv_binary(project)
    for job in jobs:
        with about(job.target.component):
            job.target.recipe.fetch(job)


def _lay_out(job: Job) -> Failure | None:
    name, source = job.target.component, job.target.source
    for leftover in (job.root, job.log):
        files.remove(leftover)
    job.root.mkdir(parents=True)
    try:
        with about(name):
            fates = job.project.patched_tree(name, source, job.tree) if source else []
    except Failure as fault:
        return fault
    for fate in fates:
        if fate.state != "applies":
            console.warn(f"{name}: patch {fate}")
    return None


def _side_by_side(
    project: Project, jobs: Sequence[Job], ready: Mapping[str, Result]
) -> dict[str, Result]:
    futures: dict[str, Future[Result]] = {}

    def after_its_needs(job: Job) -> Result:
        names = project.profile.closure(job.target.component)[:-1]
        needed = {name: (ready.get(name) or futures[name].result()).path for name in names}
        return build_one(replace(job, needed=needed))

    with ThreadPoolExecutor(max(len(jobs), 1)) as pool:
        try:
            for job in jobs:
                futures[job.target.component] = pool.submit(after_its_needs, job)
            done, _ = wait(futures.values(), return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()
        except BaseException:
            project.engine.stop()
            raise
    return {name: future.result() for name, future in futures.items()}


def build_one(job: Job) -> Result:
    """A failed build keeps its directory, for the shell that its error offers."""
    start, home, target = time.monotonic(), job.project.home, job.target
    try:
        draft = target.recipe.build(job)
    finally:
        used = usage.Usage.read(job.root)
        usage.learn(home, used)
    store.keep(home, seal(draft, target, overrides_of(job.project), job.root / "sealed"))
    files.discard(job.root)
    result = store.find(home, target)
    assert result is not None
    action: store.Action = "repacked" if draft.repacked else "built"
    console.say(f"{target.component}: {action}")
    return replace(result, action=action, seconds=time.monotonic() - start, usage=used)
