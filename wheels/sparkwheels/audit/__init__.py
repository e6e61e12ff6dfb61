"""Reads the compiled code in wheels, and says what a GPU and its driver could load.

Every profile imports `policy`, so the readers are imported only when an audit runs.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sparkwheels.audit.policy import Policy
from sparkwheels.audit.render import render
from sparkwheels.audit.report import Finding, Report
from sparkwheels.audit.stack import SPARK, Stack
from sparkwheels.audit.upstream import NO_UPSTREAM, Upstream
from sparkwheels.core.platforms import Arch

__all__ = ["Finding", "Policy", "Report", "check", "render", "unloadable_libraries"]


def check(
    wheels: Sequence[Path],
    archs: Sequence[Arch],
    driver: int,
    policy: Policy,
    dependencies: Mapping[str, str] = {},
    cache: Path | None = None,
    upstream: Upstream = NO_UPSTREAM,
    stack: Stack = SPARK,
) -> Report:
    """Audit wheels as one set. `dependencies` has the versions of the rest of the set, by name.

    With a `cache` directory, no wheel or library is read twice, whatever the target or policy.
    `upstream` adds the checks that need to know a project, such as its kernel families. That of
    the shipped recipes is `recipes.upstreams.AUDITED`.
    """
    from sparkwheels.audit.contents import WheelReader
    from sparkwheels.audit.findings import build_report

    policy.check_families(upstream.families)
    reader = WheelReader(upstream.families, cache)
    contents = {wheel: reader.read(wheel) for wheel in wheels}
    return build_report(contents, archs, driver, policy, dependencies, upstream, stack)


def unloadable_libraries(
    wheel: Path, archs: Sequence[Arch], cache: Path | None = None, upstream: Upstream = NO_UPSTREAM
) -> list[str]:
    """Return the libraries whose kernels no listed arch can load, whatever the driver.

    Given the same `cache` and `upstream`, a later `check` does not read them again.
    """
    from sparkwheels.audit.contents import WheelReader
    from sparkwheels.audit.kernels import is_unloadable

    binaries = WheelReader(upstream.families, cache).read(wheel).binaries
    return [member for member, binary in binaries.items() if is_unloadable(binary, archs)]
