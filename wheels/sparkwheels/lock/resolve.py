"""Resolve requirements with uv, once for each CPU and Python, to wheels that each can install."""

import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product

from sparkwheels.core import wheelfile
from sparkwheels.core.pins import PackagePin
from sparkwheels.core.platforms import PLATFORMS, PYTHONS, Cpu
from sparkwheels.sources import Vault, redact_url
from sparkwheels.sources.tags import holds
from sparkwheels.util import process
from sparkwheels.util.errors import Failure, Unreachable
from sparkwheels.util.frozen import fingerprint

Platform = tuple[Cpu, str]
SPARK_PYTHON = "3.12"
SPARK: Platform = ("aarch64", SPARK_PYTHON)
TARGETS: tuple[Platform, ...] = tuple(product(PLATFORMS, PYTHONS))
GLIBC = "2_39"  # Ubuntu 24.04's.
UNREACHABLE_SIGNS = ("Failed to fetch", "error sending request", "Request failed")


@dataclass(frozen=True)
class ResolveRequest:
    requirements: Sequence[str]
    excluded: Sequence[str] = ()  # Built by us or provided by the base, whoever asks for them.
    constraints: Sequence[str] = ()

    @property
    def spec(self) -> str:
        parts = (self.requirements, self.excluded, self.constraints)
        return fingerprint([sorted(set(part)) for part in parts])[:16]


class NoSolution(Failure):
    """uv found that the requirements contradict each other."""

    def __init__(self, target: Platform, reason: str) -> None:
        super().__init__(
            f"no set of wheels fits Python {target[1]} on {target[0]}:\n{reason}",
            "Change a version under [runtime] overrides, or build the package as a component.",
        )
        self.reason = reason


def resolve(
    vault: Vault,
    request: ResolveRequest,
    preferred: Iterable[PackagePin] = (),
    targets: Sequence[Platform] = TARGETS,
) -> tuple[PackagePin, ...]:
    """Return the pins that satisfy the request on every target.

    Each of the `preferred` pins is kept if it still fits. Of two with one name, the first wins.
    """
    if not request.requirements:
        return ()
    vault.access.require_network()
    known: dict[str, PackagePin] = {}
    for pin in preferred:
        known.setdefault(f"{pin.name}=={pin.version}", pin)
    first = SPARK if SPARK in targets else targets[0]

    def used_on(target: Platform) -> list[str]:
        return [line for line, pin in known.items() if holds(pin.marker, *target)]

    def resolve_like_first(target: Platform) -> list[str]:
        """Prefer the first target's versions, so that targets differ only where they must."""
        if target == first:
            return on_first
        apart = [line for line in used_on(target) if not holds(known[line].marker, *first)]
        return _compile(vault, request, target, [*apart, *on_first, *known])

    on_first = _compile(vault, request, first, [*used_on(first), *known])
    with ThreadPoolExecutor(8) as pool:
        users: dict[str, set[Platform]] = defaultdict(set)
        for target, lines in zip(targets, pool.map(resolve_like_first, targets), strict=True):
            for line in lines:
                users[line].add(target)

        def pin_for(line: str) -> PackagePin:
            pin = known.get(line) or vault.pin_package(line)
            wheels = {name: sha for name, sha in pin.files.items() if name.endswith(".whl")}
            return pin.model_copy(update={"marker": marker(users[line], targets), "files": wheels})

        return tuple(pool.map(pin_for, sorted(users, key=lambda line: line.split("=="))))


def conflict_with(vault: Vault, request: ResolveRequest, ours: Mapping[str, str]) -> str | None:
    """Return uv's reason why the request cannot have our packages at these versions, if any.

    No index has our builds yet, so uv is given an empty wheel of each name and version.
    """
    with vault.home.scratch("resolve") as folder:
        exact = []
        for name, public in ours.items():
            version = f"{public}+ours"
            info = wheelfile.new_dist_info(name, version, "py3-none-any", "")
            path = folder / f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
            wheelfile.write(path, info, f"{wheelfile.dist_info(info)}/RECORD")
            exact.append(f"{name}=={version}")
        request = replace(request, requirements=[*request.requirements, *exact])
        try:
            _compile(vault, request, SPARK, [], f"--find-links={folder}")
        except NoSolution as failure:
            return " ".join(failure.reason.replace("+ours", "").split())
    return None


def marker(users: Collection[Platform], targets: Collection[Platform] = TARGETS) -> str:
    """Return an environment marker that is true on `users` and on no other target."""
    if set(users) == set(targets):
        return ""
    pythons = {cpu: [p for p in PYTHONS if (cpu, p) in users] for cpu in PLATFORMS}
    alike = len(set(map(tuple, pythons.values()))) == 1
    clauses = []
    for cpu, versions in pythons.items():
        machine = [] if alike else [f"platform_machine == '{cpu}'"]
        if len(versions) == len(PYTHONS):
            clauses += machine
        else:
            clauses += [" and ".join([*machine, f"python_version == '{v}'"]) for v in versions]
    return " or ".join(dict.fromkeys(clauses))


def _compile(
    vault: Vault, request: ResolveRequest, target: Platform, preferred: list[str], *flags: str
) -> list[str]:
    """Run `uv pip compile` for one target, and return its NAME==VERSION lines."""
    from uv import find_uv_bin

    cpu, python = target
    # Ignore the user's other uv settings, which could lock packages that only they can reach.
    kept = ("_TIMEOUT", "_HOST")
    ignored = [name for name in os.environ if name.startswith("UV_") and not name.endswith(kept)]
    env = {**dict.fromkeys(ignored), "UV_DEFAULT_INDEX": vault.upstream}
    argv = [find_uv_bin(), "pip", "compile", "--quiet", "--no-config"]
    argv += ["--system-certs", "--no-header", "--no-annotate", "--only-binary=:all:"]
    argv += [f"--python={sys.executable}", f"--python-version={python}"]
    argv += [f"--python-platform={cpu}-manylinux_{GLIBC}", f"--cache-dir={vault.home.cache / 'uv'}"]
    argv += ["--constraints=constraints.txt", "--excludes=excluded.txt", "--output-file=out.txt"]
    first_of_each = {line.partition("==")[0]: line for line in reversed(preferred)}
    inputs = {
        "in": request.requirements,
        "constraints": request.constraints,
        "excluded": request.excluded,
        "out": list(first_of_each.values()),  # uv keeps what its output file has, where it can.
    }
    with vault.home.scratch("resolve") as folder:
        for name, lines in inputs.items():
            (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
        try:
            process.run([*argv, *flags, "in.txt"], cwd=folder, env=env)
        except process.CommandFailed as error:
            raise _failure_from_uv(error.output, vault, target) from None
        lines = (folder / "out.txt").read_text().splitlines()
    for line in lines:
        if "==" not in line or "@" in line:
            url = redact_url(line.partition(" @ ")[2])
            raise Failure(
                f"{url} is required by URL, which no index can serve",
                "Build it as a component, or name a version under [runtime] overrides.",
            )
    return lines


def _failure_from_uv(output: str, vault: Vault, target: Platform) -> Failure:
    if any(sign in output for sign in UNREACHABLE_SIGNS):
        reason = output.strip().rpartition("\n")[2].strip().removeprefix("Caused by: ")
        message = f"{redact_url(vault.upstream)} cannot be reached: {reason}"
        return Unreachable(message, "Check the network, or set upstream_index in the profile.")
    return NoSolution(target, output.strip()[:2000])
