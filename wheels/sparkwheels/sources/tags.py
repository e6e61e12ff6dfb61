"""Choose which of a package's files to use for a CPU and Python version."""

from collections.abc import Iterable
from functools import cache
from itertools import product

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from sparkwheels.core.pins import PackageFile, PackagePin, UrlPin
from sparkwheels.core.platforms import PLATFORMS, PYTHONS, Cpu
from sparkwheels.sources.downloads import url_filename
from sparkwheels.util.errors import Failure

SDIST_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz")
NEWEST_GLIBC = "2.60"
_LEGACY_PLATFORMS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def usable(filename: str) -> bool:
    """Whether this is an sdist, or a wheel for any CPU and Python that we build for."""
    targets = product(PLATFORMS, PYTHONS)
    return filename.endswith(SDIST_SUFFIXES) or any(
        _preference(filename, _ranks(cpu, python, NEWEST_GLIBC)) for cpu, python in targets
    )


def select_wheels(
    pins: Iterable[PackagePin], cpu: Cpu, python: str, glibc: str = "2.39"
) -> list[PackageFile]:
    """Return the best wheel of each package whose marker holds on this platform."""
    return _best((pin for pin in pins if holds(pin.marker, cpu, python)), cpu, python, glibc)


def select_wheel(pin: PackagePin, cpu: Cpu, python: str, glibc: str = "2.39") -> PackageFile:
    return _best([pin], cpu, python, glibc)[0]


def select_wheel_url(wheels: Iterable[UrlPin], cpu: Cpu, python: str) -> UrlPin:
    """Return the best of these wheels for the CPU: for this Python, or else for another."""
    by_name = {url_filename(wheel.url): wheel for wheel in wheels}
    for candidate in (python, *PYTHONS):
        ranks = _ranks(cpu, candidate, NEWEST_GLIBC)
        preference, name = max((_preference(name, ranks), name) for name in by_name)
        if preference:
            return by_name[name]
    raise Failure(
        f"there is no wheel for Linux on {cpu} among {', '.join(by_name)}",
        "Name one that fits, or give --platform. Nightly wheels arrive one CPU at a time.",
    )


def select_sdist(pin: PackagePin) -> PackageFile:
    for suffix, name in product(SDIST_SUFFIXES, sorted(pin.files)):
        if name.endswith(suffix):
            return PackageFile(name=pin.name, filename=name, sha256=pin.files[name])
    raise Failure(
        f"{pin.name} {pin.version} has no sdist", "Choose another version, or build it from git."
    )


def _best(pins: Iterable[PackagePin], cpu: Cpu, python: str, glibc: str) -> list[PackageFile]:
    ranks = _ranks(cpu, python, glibc)
    chosen, lacking = [], []
    for pin in pins:
        preference, name = max(
            ((_preference(name, ranks), name) for name in pin.files), default=((), "")
        )
        if preference:
            chosen.append(PackageFile(name=pin.name, filename=name, sha256=pin.files[name]))
        else:
            lacking.append(f"{pin.name} {pin.version}")
    if lacking:
        raise Failure(
            f"no wheel for Python {python} on {cpu} with glibc {glibc}: {', '.join(lacking)}",
            "Pin versions that have one, or build them as components.",
        )
    return chosen


def _preference(filename: str, ranks: dict[Tag, int]) -> tuple[int, ...]:
    """Rank a wheel as pip would, the best highest. Return () if it cannot be installed."""
    try:
        _, _, build, tags = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return ()
    rank = max(ranks.get(tag, 0) for tag in tags)
    return (rank, build[0] if build else -1) if rank else ()


@cache
def _ranks(cpu: Cpu, python: str, glibc: str) -> dict[Tag, int]:
    """Return a rank for each tag that this platform supports, the best highest."""
    platforms = []
    for minor in range(int(glibc.split(".")[1]), 4, -1):
        platforms.append(f"manylinux_2_{minor}_{cpu}")
        if minor in _LEGACY_PLATFORMS:
            platforms.append(f"{_LEGACY_PLATFORMS[minor]}_{cpu}")
    platforms.append(f"linux_{cpu}")
    version = tuple(map(int, python.split(".")[:2]))
    abi = f"cp{version[0]}{version[1]}"
    tags = [*cpython_tags(version, [abi], platforms), *compatible_tags(version, abi, platforms)]
    return {tag: rank for rank, tag in enumerate(reversed(tags), 1)}


@cache
def holds(marker: str, cpu: Cpu, python: str) -> bool:
    """Say whether an environment marker is true on Linux with this CPU and Python."""
    if not marker:
        return True
    from packaging.markers import Marker

    return Marker(marker).evaluate(marker_environment(cpu, python))


def marker_environment(cpu: Cpu, python: str) -> dict[str, str]:
    numbers = [*python.split("."), "0"]
    return {
        "implementation_name": "cpython",
        "implementation_version": ".".join(numbers[:3]),
        "os_name": "posix",
        "platform_machine": cpu,
        "platform_python_implementation": "CPython",
        "platform_system": "Linux",
        "python_full_version": ".".join(numbers[:3]),
        "python_version": ".".join(numbers[:2]),
        "sys_platform": "linux",
    }
