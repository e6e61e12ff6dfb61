"""Take a whole release from an export: verify it, audit it, smoke it, and promote it here."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sparkwheels import engines, index, profile
from sparkwheels.builder import fetch, store
from sparkwheels.core.home import Home
from sparkwheels.core.pins import PackageFile
from sparkwheels.core.platforms import Cpu
from sparkwheels.core.release import Release, Wheel
from sparkwheels.exports import publishers
from sparkwheels.exports.catalog import ExportedRelease
from sparkwheels.exports.reader import Export, parse_location
from sparkwheels.exports.signing import parse_public_key
from sparkwheels.lock import environments
from sparkwheels.profile.workspace import Workspace
from sparkwheels.publish.smoke.install import install_dependencies
from sparkwheels.publish.stage import audited
from sparkwheels.sources import redact_url
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.util.parallel import in_parallel
from sparkwheels.util.timing import Stopwatch
from sparkwheels.workflows.building.promotion import Promoter
from sparkwheels.workflows.exports import definition, verification
from sparkwheels.workflows.project import Project
from sparkwheels.workflows.releases.proving import prove
from sparkwheels.workflows.releases.published_wheels import is_stored, stored_path


@dataclass(frozen=True)
class PullRequest:
    source: str
    key: str  # Empty for the one that is remembered.
    profile: str
    cpu: Cpu
    release: str = ""
    engine: str = "auto"
    offline: bool = False
    gpu: bool = True  # Whether smoke may use the GPU.
    smoke_seconds: int = 0  # Overrides each check's own time-out.


@dataclass(frozen=True)
class PullOutcome:
    export: Export
    release: Release
    exported: ExportedRelease
    is_new: bool  # False if it was live here already.
    promoted: bool
    seconds: Mapping[str, float]


def pull(home: Home, request: PullRequest) -> PullOutcome:
    engines.check_choice(request.engine)
    export, name, cpu = _open(home, request), request.profile, request.cpu
    promoter, stopwatch = Promoter(home, wanted=True), Stopwatch()
    with home.in_use(), home.scratch("pull") as folder:
        with stopwatch.timing("verify"):
            release, exported = verification.read_release(export, name, cpu, request.release)
            defined = verification.read_definition(export, release, exported)
            definition.write(defined, folder)
            workspace, settings, lock = verification.open_definition(export, release, folder)
        settings = settings.model_copy(update={"upstream_index": _own_upstream(home, name)})
        project = Project(
            workspace, name, settings, cpu, request.engine, request.offline, unsaved_lock=lock
        )
        live = index.promoted(home, name, cpu)
        is_new = not live or live.id != release.id or bool(index.damaged_files(home, live))
        if is_new:
            _stage_and_prove(project, export, release, request, stopwatch)
        definition.keep(home, release, defined, export.location)
        promoted = promoter.promote(release) if is_new else True
        definition.offer(home, name, defined)
        export.remember()
    return PullOutcome(export, release, exported, is_new, promoted, stopwatch.seconds)


def _open(home: Home, request: PullRequest) -> Export:
    location = parse_location(request.source)
    given = request.key.strip() and parse_public_key(request.key, "--key")
    key = given or publishers.known_key(home, redact_url(location))
    if not key:
        raise BadInput(
            f"no key is known for {redact_url(location)}",
            "Add --key, with the public key that its publisher gave you.",
        )
    return Export(home, location, key, request.offline)


def _own_upstream(home: Home, name: str) -> str:
    """Return the package index that the user's own profile of this name uses, if any."""
    try:
        return profile.load(Workspace.find(home), name).upstream_index
    except BadInput:
        return ""


def _stage_and_prove(
    project: Project, export: Export, release: Release, request: PullRequest, stopwatch: Stopwatch
) -> None:
    home = project.home
    _require_names_free(home, release)
    with ExitStack() as stack:
        with stopwatch.timing("download"):
            paths = _get_wheels(export, release)
            console.say(f"Engine: {project.engine.name} ({project.engine.toolchain.system})")
            dependencies = _get_dependencies(project, export, release)
        with stopwatch.timing("audit and stage"), ThreadPoolExecutor() as pool:
            # Start the index and install smoke's dependencies while the audit runs.
            connection = index.connect(home, project.vault.upstream)
            connecting = pool.submit(stack.enter_context, connection)
            pool.submit(install_dependencies, project.host, project.name, dependencies)
            # This host may have another Python than the publisher's, and tests what it can run.
            tested = release.for_python(project.engine.toolchain.python)
            tested = audited(project.profile, project.vault, tested, paths)
            client = connecting.result()
            for wheel, path in paths.items():
                client.store(path, wheel.sha256)
            client.stage(release.model_copy(update={"audit": tested.audit}))
        with stopwatch.timing("smoke"):
            prove(project, client, tested, gpu=request.gpu, seconds=request.smoke_seconds)


def _require_names_free(home: Home, release: Release) -> None:
    for wheel in release.all_wheels:
        own = index.find_wheel(home, wheel.name, wheel.key, release.cpu)
        if own and own.sha256 != wheel.sha256:
            raise Failure(
                f"this index already has {wheel.filename}, with other content than the publisher's",
                "Use the build that you have, or pull into another SPARKWHEELS_HOME.",
            )


def _get_wheels(export: Export, release: Release) -> dict[Wheel, Path]:
    """Return each wheel's place in this host's store. None is stored until all are verified."""
    home = export.home
    with ExitStack() as stack:
        # Builds take the same locks in the same order, so the two cannot deadlock.
        for wheel in sorted(release.all_wheels, key=lambda wheel: wheel.key):
            stack.enter_context(home.exclusive(wheel.key, f"getting {wheel.component}"))
        lacking = [wheel for wheel in release.all_wheels if not is_stored(home, wheel)]
        downloads = in_parallel(
            lambda wheel: fetch.download_exported(export, wheel.filename, wheel.key), lacking
        )
        for wheel, (path, record) in zip(lacking, downloads, strict=True):
            cached = export.catalog.wheels.get(wheel.key)
            store.keep(home, path, record, wheel.sha256, cached.parts if cached else ())
    return {wheel: stored_path(home, wheel) for wheel in release.all_wheels}


def _get_dependencies(project: Project, export: Export, release: Release) -> list[PackageFile]:
    """Bring the dependencies into the vault: the export's copies, and the rest from upstream."""
    vault, needed = project.vault, environments.wheels_for(project.host, release.dependencies)

    def get_copy(file: PackageFile) -> None:
        vault.downloads.keep(file.filename, file.sha256, partial(export.complete, file.filename))

    if copies := [f for f in needed if f.filename in export.catalog.files and not vault.has(f)]:
        with console.progress(f"Fetching {len(copies)} dependencies from the export"):
            in_parallel(get_copy, copies)
    vault.fetch_all(needed)
    return needed
