from sparkwheels.cli.command import Outcome, command
from sparkwheels.core.home import Home
from sparkwheels.util.errors import BadInput


@command(
    "wheels.audit",
    wheel="A wheel, or a directory of wheels, in place of a release. Repeat it to audit a set.",
    arch="The GPU architectures (default: the release's or profile's, else 12.1a).",
    driver="The driver's version (default: the release's or profile's, else 580).",
    profile="Whose release and policy (default: the usual profile; with --wheel, none).",
)
def audit(
    wheel: tuple[str, ...] = (),
    arch: str = "",
    driver: str = "",
    profile: str = "",
    release: str = "",
    platform: str = "",
) -> Outcome:
    """Say which kernels a GPU and its driver could load, and whether the wheels are sound."""
    from sparkwheels.audit import render
    from sparkwheels.profile.defaults import default_profile
    from sparkwheels.workflows.releases.audit import audit_files, audit_release

    if wheel and (release or platform):
        raise BadInput("--release and --platform choose a release", "Leave them out with --wheel.")
    if wheel:
        report = audit_files(Home.find(), wheel, profile, arch, driver)
    else:
        name = profile or default_profile()
        report = audit_release(Home.find(), name, release, platform, arch, driver)
    return Outcome(report.model_dump(mode="json"), render(report), report.ok)
