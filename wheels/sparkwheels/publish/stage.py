"""Audit a set of wheels, and stage it as a release."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sparkwheels import index, sources
from sparkwheels.builder.fetch import fetch_wheel
from sparkwheels.builder.plan import Target
from sparkwheels.builder.store import Result
from sparkwheels.core import wheelfile
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release, Wheel
from sparkwheels.lock.environments import BuildHost
from sparkwheels.lock.model import Lock
from sparkwheels.profile import Profile
from sparkwheels.profile.loaded import LoadedProfile
from sparkwheels.publish.audit import stack_of
from sparkwheels.recipes.upstreams import AUDITED
from sparkwheels.util import console
from sparkwheels.util.frozen import fingerprint

# A release's id hashes these fields of its manifest. One that is added later must not change the
# ids of releases that do not use it.
ID_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("format", "id", "profile", "cpu", "python", "arch", "driver", "base"), True),
    **dict.fromkeys(("images_only", "audit", "models"), True),
    "dependencies": {"__all__": {"kind", "name", "version", "marker", "files"}},
    "wheels": {
        "__all__": {
            *("component", "recipe", "name", "version", "filename", "sha256", "size", "key"),
            *("origin", "source", "patches", "notes"),
        }
    },
    "other_pythons": {"__all__": {"filename", "sha256"}},
}


def describe(
    profile: LoadedProfile, host: BuildHost, lock: Lock, results: Mapping[str, Result]
) -> Release:
    """Return the unaudited release of these wheels. The same wheels always give the same id.

    A result that is not under its component's name is for another Python.
    """
    settings = profile.settings
    others = [result.wheel for name, result in results.items() if name != result.wheel.component]
    release = Release(
        id="",
        profile=profile.name,
        cpu=host.cpu,
        python=host.engine.toolchain.python,
        arch=tuple(map(str, settings.arch)),
        driver=settings.driver,
        base=settings.base.image,
        images_only=bool(settings.base.provides),
        wheels=tuple(results[name].wheel for name in settings.in_order()),
        other_pythons=tuple(sorted(others, key=lambda wheel: wheel.filename)),
        dependencies=lock.runtime.packages,
        audit={},
        models=tuple(lock.models),
    )
    # A new policy makes a new release, so that it is audited again.
    policy = {"require": settings.audit.require, "accept": settings.audit.accept}
    digest = fingerprint([release.model_dump(mode="json", include=ID_FIELDS), policy])
    # The id hashes the base that was asked for. The manifest names the one that was used.
    used = release.base if host.engine.base.startswith(release.base) else host.engine.base
    return release.model_copy(update={"id": digest.lstrip("0")[:12], "base": used})


def stage(
    profile: LoadedProfile,
    host: BuildHost,
    lock: Lock,
    get_client: Callable[[], index.Index],
    targets: Mapping[str, Target],
    results: Mapping[str, Result],
) -> tuple[Release, dict[str, Result]]:
    """Audit the wheels, upload them, and stage their release.

    Returns the results too, because another host's wheel wins if it was first to upload a key.
    """
    results = dict(results)
    while True:
        release = _audited(
            profile.settings, host.home, describe(profile, host, lock, results), results
        )
        client = get_client()
        try:
            for name, result in results.items():  # noqa: B007
                client.upload(profile.name, result.path, result.wheel.sha256)
        except index.NameTaken:
            theirs = fetch_wheel(host.home, client, targets[name], host.cpu)
            if theirs is None or theirs.wheel.sha256 == results[name].wheel.sha256:
                raise
            console.warn(f"the index has a wheel of {name}'s key already; taking that one")
            results[name] = theirs
        else:
            client.stage(release)
            return release, results


def _audited(
    profile: Profile, home: Home, release: Release, results: Mapping[str, Result]
) -> Release:
    from sparkwheels import audit

    chosen = sources.select_wheels(release.dependencies, release.cpu, release.python)
    versions = {wheel.name: wheelfile.version_of(wheel.filename) for wheel in chosen}
    paths = {result.wheel: result.path for result in results.values()}
    cache = home.cache / "audit"

    def check(wheels: Iterable[Wheel]) -> audit.Report:
        report = audit.check(
            [paths[wheel] for wheel in wheels],
            profile.arch,
            profile.driver,
            profile.audit,
            versions,
            cache,
            AUDITED,
            stack_of(profile),
        )
        report.raise_if_failed()
        return report

    with console.progress("Auditing"):
        report = check(release.wheels)
        for other in release.other_pythons:
            check(other if wheel.name == other.name else wheel for wheel in release.wheels)
    return release.model_copy(update={"audit": report.brief()})
