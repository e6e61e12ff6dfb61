"""Audit a set of wheels, and stage it as a release."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from sparkwheels import index, sources
from sparkwheels.builder.fetch import fetch_wheel
from sparkwheels.builder.plan import Target
from sparkwheels.builder.store import Result
from sparkwheels.core import wheelfile
from sparkwheels.core.release import Release, Wheel
from sparkwheels.lock.environments import BuildHost
from sparkwheels.lock.model import Lock
from sparkwheels.profile import Profile
from sparkwheels.profile.loaded import LoadedProfile
from sparkwheels.publish.audit import stack_of
from sparkwheels.recipes.upstreams import AUDITED
from sparkwheels.util import console
from sparkwheels.util.frozen import fingerprint

# A release's id hashes these fields of its manifest. This is a stored format: a field that is
# added later must not change the ids of releases that do not use it.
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
    policy = settings.audit.model_dump(include={"require", "accept"})
    policy |= settings.audit.model_dump(exclude_defaults=True)  # Later settings, only where used.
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
    while True:
        paths = {result.wheel: result.path for result in results.values()}
        release = describe(profile, host, lock, results)
        release = audited(profile.settings, host.vault, release, paths)
        client = get_client()
        on_index = {
            name: _upload(profile.name, host, client, targets[name], result)
            for name, result in results.items()
        }
        if on_index == results:
            client.stage(release)
            return release, on_index
        results = on_index  # Another set of wheels is another release, with an audit of its own.


def _upload(
    profile: str, host: BuildHost, client: index.Index, target: Target, ours: Result
) -> Result:
    """Upload our wheel, and return the one that the index holds under its key."""
    try:
        client.upload(profile, ours.path, ours.wheel.sha256)
    except index.NameTaken:
        theirs = fetch_wheel(host.home, client, target, host.cpu)
        if theirs is None or theirs.wheel.sha256 == ours.wheel.sha256:
            raise
        console.warn(f"the index has a wheel of {target.name}'s key already; taking that one")
        return theirs
    return ours


def audited(
    profile: Profile, vault: sources.Vault, release: Release, paths: Mapping[Wheel, Path]
) -> Release:
    """Return the release with its audit. Fail on any finding that the profile does not accept."""
    from sparkwheels import audit
    from sparkwheels.publish.shared_paths import shared_path_findings

    dependencies = sources.select_wheels(release.dependencies, release.cpu, release.python)
    versions = {wheel.name: wheelfile.version_of(wheel.filename) for wheel in dependencies}
    vault.fetch_all(dependencies)

    def check(wheels: Iterable[Wheel]) -> audit.Report:
        return audit.check(
            [paths[wheel] for wheel in wheels],
            profile.arch,
            profile.driver,
            profile.audit,
            versions,
            vault.home.cache / "audit",
            AUDITED,
            stack_of(profile),
        )

    with console.progress("Auditing"):
        report = check(release.wheels)
        everything = {wheel.name: paths[wheel] for wheel in release.wheels}
        everything |= {wheel.name: vault.file(wheel) for wheel in dependencies}
        clashes = [
            finding.model_copy(update={"accepted": profile.audit.reason(finding.id)})
            for finding in shared_path_findings(everything)
        ]
        report = report.model_copy(update={"findings": (*report.findings, *clashes)})
        report.raise_if_failed()
        for other in release.other_pythons:
            check(other if w.name == other.name else w for w in release.wheels).raise_if_failed()
    return release.model_copy(update={"audit": report.brief()})
