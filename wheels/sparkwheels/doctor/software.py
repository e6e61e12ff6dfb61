"""Checks a Python environment's packages and NCCL. Each recipe declares its project's checks."""

from collections.abc import Iterable, Iterator, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from sparkindex import manifest
from sparkwheels.core.release import METAPACKAGE, Release
from sparkwheels.doctor.environment import PROBE, ExaminedEnvironment, Installed
from sparkwheels.recipes.doctor import REBUILD, CheckResult
from sparkwheels.recipes.upstreams import SERVER_NCCL_VARIABLE
from sparkwheels.util.console import listing

REINSTALL = "Run the line that `sparkwheels index.client` prints."


def wheels(found: Installed, release: Release | None, *, named: bool) -> CheckResult:
    """Compare what is installed with the release that it claims to be, or that the user `named`."""
    hint = REBUILD if found.manifest else REINSTALL
    name = found.release_id
    if release and (named or not name):
        ours = {canonicalize_name(wheel.name) for wheel in release.wheels}
        if not named and ours.isdisjoint(found.versions):
            return CheckResult("skipped", f"no wheel of release {release.id} is installed")
        name, pins = release.id, _pins(release)
    elif name:
        pins = _pins(found.manifest) if found.manifest else list(found.pins or ())
    else:
        return CheckResult("skipped", f"there is no release, and {METAPACKAGE} is not installed")
    if differences := dict(_differences(found, pins)):
        detail = f"not release {name}: {listing(differences.values())}"
        if all(package.startswith("nvidia-nccl-") for package in differences):
            return CheckResult("warning", detail, "That is fine if you chose this NCCL.")
        return CheckResult("failed", detail, hint)
    if release and release.id != name:
        detail = f"release {name}, while profile {release.profile} has promoted {release.id}"
        return CheckResult("warning", detail, f"{hint} For another profile, pass --profile.")
    return CheckResult("ok", f"every package is that of release {name}")


def _pins(release: Release) -> list[str]:
    return [requirement for requirement, _ in manifest.pins(release.model_dump(mode="json"))]


def _differences(found: Installed, pins: Iterable[str]) -> Iterator[tuple[str, str]]:
    for pin in map(Requirement, pins):
        if pin.marker and not pin.marker.evaluate(found.markers):
            continue
        name, wanted = canonicalize_name(pin.name), next(iter(pin.specifier)).version
        if name not in found.versions:
            yield name, f"{name} is missing"
        elif not _same(found.versions[name], wanted):
            yield name, f"{name} is {found.versions[name]} in place of {wanted}"


def _same(version: str, wanted: str) -> bool:
    """Compare more strictly than an installer's ==, which takes 2.14.0+cpu for 2.14.0."""
    try:
        return Version(version) == Version(wanted)
    except InvalidVersion:
        return False


def loaded_nccl(environment: ExaminedEnvironment, found: Installed) -> dict[str, str | None]:
    """Return the version of each NCCL that a server would load, by path; None if it cannot load."""
    if libraries := environment.call(PROBE, "nccl", variable=SERVER_NCCL_VARIABLE):
        return dict(libraries)
    return {name: v for name, v in found.versions.items() if name.startswith("nvidia-nccl-")}


def nccl(libraries: Mapping[str, str | None]) -> CheckResult:
    if not libraries:
        return CheckResult("skipped", "none is installed")
    if broken := [path for path, version in libraries.items() if version is None]:
        hint = f"Correct or unset {SERVER_NCCL_VARIABLE}, or install the release's NCCL again."
        return CheckResult("failed", f"{listing(broken)} does not load", hint)
    detail = "; ".join(f"{version} from {path}" for path, version in libraries.items())
    if len(set(libraries.values())) > 1:
        hint = f"torch loads the first, and {SERVER_NCCL_VARIABLE} names the second."
        return CheckResult("warning", detail, hint)
    return CheckResult("ok", detail)
