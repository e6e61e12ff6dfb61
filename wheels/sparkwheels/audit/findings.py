"""Checks a set of wheels against a target and a policy, and builds the report."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from sparkwheels.audit import kernels, packages
from sparkwheels.audit.contents import Contents
from sparkwheels.audit.libraries import library_findings
from sparkwheels.audit.packages import Package
from sparkwheels.audit.policy import Policy
from sparkwheels.audit.report import Finding, Report, WheelReport
from sparkwheels.audit.stack import Stack
from sparkwheels.audit.upstream import Upstream
from sparkwheels.core.platforms import Arch


def build_report(
    wheels: Mapping[Path, Contents],
    archs: Sequence[Arch],
    driver: int,
    policy: Policy,
    dependencies: Mapping[str, str],
    upstream: Upstream,
    stack: Stack,
) -> Report:
    members = [Package.of(path, contents) for path, contents in wheels.items()]
    reports = tuple(_wheel_report(package, archs, driver) for package in members)
    libraries = [library for report in reports for library in report.libraries]
    findings: list[Finding] = []
    for package in members:
        findings += _wheel_findings(package, archs, driver, upstream)
    findings += kernels.family_findings(policy.require, libraries, archs, driver, upstream.families)
    binaries = [binary for package in members for binary in package.contents.binaries.values()]
    findings += kernels.ptx_findings(policy.native, binaries, archs, driver, upstream.families)
    findings += kernels.stub_findings(policy.forbid, binaries, archs, upstream.families)
    findings += library_findings(members, dependencies, stack)
    findings += packages.duplicate_findings(members)
    findings += packages.conflict_findings(members, dependencies, upstream.matched_sets)
    drivers = (on.driver_needed for library in libraries for on in library.on.values())
    return Report(
        arch=tuple(map(str, archs)),
        driver=driver,
        driver_needed=max(filter(None, drivers), default=None),
        findings=tuple(f.model_copy(update={"accepted": policy.reason(f.id)}) for f in findings),
        notes=tuple(_notes(members, archs, policy, findings, upstream)),
        wheels=reports,
    )


def _wheel_report(package: Package, archs: Sequence[Arch], driver: int) -> WheelReport:
    binaries = package.contents.binaries.items()
    libraries = (kernels.count(path, b, archs, driver) for path, b in binaries if b.fatbins)
    return WheelReport(filename=package.filename, name=package.name, libraries=tuple(libraries))


def _wheel_findings(
    package: Package, archs: Sequence[Arch], driver: int, upstream: Upstream
) -> Iterator[Finding]:
    yield from packages.identity_findings(package)
    yield from packages.system_findings(package)
    binaries = {path: b for path, b in package.contents.binaries.items() if b.fatbins}
    for path, binary in binaries.items():
        yield from kernels.findings_of_library(path, binary, archs, driver, upstream.families)

    for project, if_empty in upstream.kernel_caches:
        # A cache may be a shim, which requires one package of modules for each arch.
        shim = any(wanted.name.startswith(f"{project}-") for wanted in package.requirements())
        if package.name.startswith(project) and not binaries and not shim:
            message = f"{package.filename} has no module with a kernel, so {if_empty}"
            yield Finding(id=f"empty-jit-cache:{package.name}", message=message)
    already_reported = all(kernels.is_unloadable(binary, archs) for binary in binaries.values())
    missing = _archs_without_kernels(package, archs)
    if missing and package.name not in upstream.optional_cubins and not already_reported:
        message = f"{package.filename} has kernels, but none that {missing} can load"
        yield Finding(id=f"no-kernels:{package.name}", message=message)


def _archs_without_kernels(package: Package, archs: Sequence[Arch]) -> str:
    """Name the archs that can load none of a wheel's kernels, or return "" if all can."""
    binaries = package.contents.binaries.values()
    names = [
        arch.sm for arch in archs if not any(kernels.has_kernels_for(b, arch) for b in binaries)
    ]
    return kernels.join(names, "or")


def _notes(
    members: Sequence[Package],
    archs: Sequence[Arch],
    policy: Policy,
    findings: Sequence[Finding],
    upstream: Upstream,
) -> Iterator[str]:
    for package in members:
        why = upstream.optional_cubins.get(package.name)
        if why and (missing := _archs_without_kernels(package, archs)):
            yield f"{package.name} has no cubin for {missing}; {why}"
    for glob in policy.accept:
        if glob.startswith("shared-path:"):
            continue  # Staging looks for those, because it has the dependencies too.
        if not any(glob == f.id or fnmatchcase(f.id, glob) for f in findings):
            yield f"the profile accepts {glob!r}, which matches no finding"
