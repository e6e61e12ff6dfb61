"""Install a staged release from its URL, into an environment that has its dependencies."""

import json
import shutil
import ssl
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from sparkwheels.builder import file_pool
from sparkwheels.core import requirements, wheelfile
from sparkwheels.core.pins import PackageFile
from sparkwheels.core.release import METAPACKAGE, Release, Wheel
from sparkwheels.engines import Sandbox
from sparkwheels.index import Index, connect
from sparkwheels.lock import environments
from sparkwheels.lock.environments import BuildHost
from sparkwheels.scripts import SCRIPTS
from sparkwheels.util import files, http
from sparkwheels.util.errors import Failure

IN_PROGRESS = "installing"
STAMP = "release"  # Holds the id of the release that was installed last.
OUR_PACKAGES = "lib/*/site-packages/*+sm*.dist-info"


def hashed(wheels: Iterable[PackageFile | Wheel]) -> str:
    """Return a requirements file that pins these wheels by hash."""
    return "".join(
        f"{w.name}=={wheelfile.version_of(w.filename)} --hash=sha256:{w.sha256}\n" for w in wheels
    )


def grant_access(index: Index, release: Release, folder: Path, view: str) -> dict[str, str]:
    """Write the files that uv needs to reach a release, and return the variables that name them.

    `view` is the path of `folder` inside the container.
    """
    (folder / "uv.toml").write_text(f"index-url = {json.dumps(index.release_url(release))}\n")
    files.write_secret(folder / "netrc", index.read_credentials() or "")
    variables = {"UV_CONFIG_FILE": f"{view}/uv.toml", "NETRC": f"{view}/netrc"}
    if index.url.startswith("https:"):
        trusted = http.ca_bundle() or ssl.get_default_verify_paths().cafile
        if trusted:
            shutil.copyfile(trusted, folder / "ca.pem")
            variables["SSL_CERT_FILE"] = f"{view}/ca.pem"
    return variables


def install_dependencies(host: BuildHost, profile: str, wheels: Sequence[PackageFile]) -> None:
    """Make the environment that `installed` will need."""
    log = host.home.logs / f"smoke-{profile}-dependencies.log"
    with suppress(Failure):  # Smoke tries again, and reports it.
        if wheels:
            environments.obtain(host, wheels, log, profile)


@contextmanager
def installed(host: BuildHost, index: Index, release: Release, log: Path) -> Iterator[Path]:
    """Install a release, and yield its environment.

    The environment is kept, so the next release installs only the wheels that changed.
    """
    wheels = environments.wheels_for(host, release.dependencies)
    with host.home.exclusive(f"smoke-{release.profile}", f"testing {release.profile}"):
        path = environments.obtain(host, wheels, log, release.profile)
        installed_names = (folder.name.partition("-")[0] for folder in path.glob(OUR_PACKAGES))
        wanted = {wheel.name for wheel in release.wheels}
        dropped = set(map(requirements.canonical, installed_names)) - wanted
        if (path / IN_PROGRESS).exists() or dropped:
            files.remove(path)
            path = environments.obtain(host, wheels, log, release.profile)
        (path / IN_PROGRESS).mkdir()
        (path / IN_PROGRESS / "ours.txt").write_text(hashed(release.wheels))
        installer = replace(environments.installer(host, log), network=True)
        view = installer.path(f"{path.name}/{IN_PROGRESS}")
        installer = installer.adding(grant_access(index, release, path / IN_PROGRESS, view))
        python = f"--python={installer.path(path.name)}"
        uv = ["uv", "pip", "install", "--no-deps", "--no-cache", python]
        ours = f"--requirements={path.name}/{IN_PROGRESS}/ours.txt"
        earlier = set(path.glob(OUR_PACKAGES))
        installer.run("Installing the staged release", *uv, "--require-hashes", ours)
        for dist_info in set(path.glob(OUR_PACKAGES)) - earlier:
            file_pool.share(host.home, dist_info)
        installer.run("", *uv, "--reinstall", METAPACKAGE)
        files.write_text(path / STAMP, release.id)
        files.remove(path / IN_PROGRESS)
        yield path


@contextmanager
def shared(host: BuildHost, release: Release, log: Path) -> Iterator[Path]:
    """Yield a release's environment, which other readers may use at the same time."""
    wheels = environments.wheels_for(host, release.dependencies)
    while True:  # Between the two locks, another run may install another release.
        with host.home.shared(f"smoke-{release.profile}", f"testing {release.profile}"):
            path = environments.obtain(host, wheels, log, release.profile)
            is_whole = (path / STAMP).exists() and not (path / IN_PROGRESS).exists()
            if is_whole and (path / STAMP).read_text() == release.id:
                yield path
                return
        with connect(host.home, host.vault.upstream) as index, installed(host, index, release, log):
            pass


def check_requirements(sandbox: Sandbox, release: Release, excused: Collection[str]) -> str:
    """Check that installed versions agree, as `pip check` does. The metapackage pins them all."""
    from packaging.requirements import Requirement

    from sparkwheels.sources.tags import marker_environment

    listing = json.loads(sandbox.run("", "python", "-P", sandbox.script(SCRIPTS / "installed.py")))
    found = {requirements.canonical(name): entry for name, entry in listing.items()}
    environment = marker_environment(release.cpu, sandbox.engine.toolchain.python) | {"extra": ""}
    ours = {METAPACKAGE, *(wheel.name for wheel in release.wheels)}
    locked = {pin.name for pin in release.dependencies}
    unmet = [f"{name} is not installed" for name in sorted(ours - found.keys())]
    for name in sorted((ours | locked) & found.keys()):
        for wanted in map(Requirement, found[name][1]):
            other = requirements.canonical(wanted.name)
            if other in excused or (wanted.marker and not wanted.marker.evaluate(environment)):
                continue
            if other not in found or not wanted.specifier.contains(found[other][0], True):
                has = found[other][0] if other in found else "none"
                unmet.append(f"{name} requires {wanted}, and the release has {has}")
    if unmet:
        raise Failure(
            "\n".join(unmet), "Build a version that fits, or name one under [runtime] overrides."
        )
    return f"{len((ours | locked) & found.keys())} packages agree"
