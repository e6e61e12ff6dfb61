"""Audit the wheel files or the release that the flags of wheels.audit name."""

import re
from collections.abc import Sequence
from pathlib import Path

from sparkwheels import index, profile
from sparkwheels.audit import Policy, Report, check
from sparkwheels.audit.stack import SPARK
from sparkwheels.core.device import GB10
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import Arch, parse_archs, parse_cpu
from sparkwheels.profile.workspace import Workspace
from sparkwheels.publish.audit import stack_of
from sparkwheels.recipes.upstreams import AUDITED
from sparkwheels.util.errors import BadInput
from sparkwheels.workflows.releases.published_wheels import wheel_files


def audit_files(home: Home, given: Sequence[str], name: str, arch: str, driver: str) -> Report:
    """Audit wheel files for the profile `name`, or for a Spark if that is empty."""
    chosen = profile.load(Workspace.find(home), name) if name else None
    return check(
        list(dict.fromkeys(path for each in given for path in _wheels_at(Path(each)))),
        _archs(arch) or (chosen.arch if chosen else (GB10.arch,)),
        _driver(driver) or (chosen.driver if chosen else GB10.driver),
        chosen.audit if chosen else Policy(),
        cache=home.cache / "audit",
        upstream=AUDITED,
        stack=stack_of(chosen) if chosen else SPARK,
    )


def audit_release(
    home: Home, name: str, release_id: str, platform: str, arch: str, driver: str
) -> Report:
    """Audit a release for its own target, with the policy that its profile has today."""
    archs, branch = _archs(arch), _driver(driver)
    chosen = profile.load(Workspace.find(home), name)
    release = index.find_release(home, name.lower(), parse_cpu(platform), release_id)
    with wheel_files(home, release.wheels) as wheels:
        return check(
            wheels,
            archs or tuple(map(Arch.parse, release.arch)),
            branch or release.driver,
            chosen.audit,
            {pin.name: pin.version for pin in release.dependencies},
            home.cache / "audit",
            AUDITED,
            stack_of(chosen),
        )


def _wheels_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (wheels := sorted(path.glob("*.whl"))):
        raise BadInput(f"there is no wheel in {path}", "Give the path of a .whl file.")
    return wheels


def _archs(text: str) -> tuple[Arch, ...]:
    try:
        return parse_archs(text) if text else ()
    except ValueError as error:
        raise BadInput(f"--arch: {error}") from error


def _driver(text: str) -> int | None:
    match = re.fullmatch(r"[rR]?([1-9]\d{2,3})(\.\d+)*", text.strip())
    if text and not match:
        raise BadInput(
            f"--driver: {text!r} is not a driver's version",
            "Write it as nvidia-smi does, like 580 or 580.95.05.",
        )
    return int(match[1]) if match else None
