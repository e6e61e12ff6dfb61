"""Audit a set of wheels, stage it as a release, and smoke it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sparkwheels import console, index, sources
from sparkwheels.build import store
from sparkwheels.build.seal import read_record
from sparkwheels.build.store import Result
from sparkwheels.errors import Failure
from sparkwheels.frozen import fingerprint
from sparkwheels.home import Home
from sparkwheels.lock.model import Lock
from sparkwheels.plan import Target
from sparkwheels.project import Project
from sparkwheels.release import Release

PARALLEL_FETCHES = 4


def describe(project: Project, lock: Lock, results: Mapping[str, Result]) -> Release:
    """The release that these wheels make, with no audit yet. The same set has the same id."""
    profile = project.profile
    release = Release(
        id="",
        profile=project.name,
        cpu=project.cpu,
        python=project.engine.toolchain.python,
        arch=tuple(map(str, profile.arch)),
        driver=profile.driver,
        base=profile.base.image,
        images_only=bool(profile.base.provides),
        wheels=tuple(results[name].wheel for name in profile.in_order()),
        dependencies=lock.runtime.packages,
        audit={},
    )
    # A new policy makes a new release, so that it is audited again.
    return release.model_copy(update={"id": fingerprint([release, profile.audit]).lstrip("0")[:12]})


def fetch(home: Home, client: index.Index, target: Target, cpu: str) -> Result | None:
    """The index's wheel of this key, verified and kept."""
    start = time.monotonic()
    found = client.find(target.locked.name, target.key, cpu)
    if found is None:
        return None
    with home.exclusive(target.key, f"getting {target.component}"):
        path = home.cache / "downloads" / found.filename
        client.download(found, path)
        if (record := read_record(path)).inputs != target.identity:
            path.unlink()
            raise Failure(f"{found.filename} on {client.url} was not built from this key's inputs")
        store.keep(home, path, record, found.sha256)
    result = store.find(home, target)
    return result and replace(result, action="fetched", seconds=time.monotonic() - start)


def fetch_all(
    home: Home, client: index.Index, targets: Sequence[Target], cpu: str
) -> dict[str, Result]:
    """Side by side, so that one wheel is verified while another arrives."""
    # Its threads are daemons, so Ctrl-C does not wait for a download to end.
    from multiprocessing.pool import ThreadPool

    with ThreadPool(PARALLEL_FETCHES) as pool:
        results = pool.map(lambda target: fetch(home, client, target, cpu), targets, chunksize=1)
    return {result.wheel.component: result for result in results if result}


def stage(
    project: Project,
    lock: Lock,
    client: index.Index,
    targets: Mapping[str, Target],
    results: Mapping[str, Result],
) -> tuple[Release, dict[str, Result]]:
    """Returns the results too: where another host was first to upload a key, its wheel wins."""
    results = dict(results)
    while True:
        release = _audited(project, describe(project, lock, results), results)
        try:
            for name, result in results.items():  # noqa: B007
                client.upload(project.name, result.path)
        except index.NameTaken:
            theirs = fetch(project.home, client, targets[name], project.cpu)
            if theirs is None or theirs.wheel.sha256 == results[name].wheel.sha256:
                raise
            console.warn(f"the index has a wheel of {name}'s key already; taking that one")
            results[name] = theirs
        else:
            client.stage(release)
            return release, results


def _audited(project: Project, release: Release, results: Mapping[str, Result]) -> Release:
    from sparkwheels import audit

    profile = project.profile
    chosen = sources.select_wheels(release.dependencies, release.cpu, release.python)
    versions = {wheel.name: wheel.filename.split("-")[1] for wheel in chosen}
    paths = [result.path for result in results.values()]
    with console.progress("Auditing"):
        cache = project.home.cache / "audit"
        report = audit.check(paths, profile.arch, profile.driver, profile.audit, versions, cache)
    report.raise_if_failed()
    return release.model_copy(update={"audit": report.brief()})
