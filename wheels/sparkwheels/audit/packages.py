"""Checks that a wheel is what its name says, suits the Spark's system, and agrees with its set."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag, parse_tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from sparkwheels.audit.contents import Contents
from sparkwheels.audit.report import Finding
from sparkwheels.audit.upstream import MatchedSet
from sparkwheels.core.platforms import PLATFORMS
from sparkwheels.util.console import listing
from sparkwheels.util.errors import BadInput

# The newest symbol versions in Ubuntu 24.04: glibc 2.39, and GCC 14's libstdc++.
SYSTEM = {
    "glibc": {"GLIBC": Version("2.39")},
    "libstdc++": {"GLIBCXX": Version("3.4.33"), "CXXABI": Version("1.3.15")},
}
SHOWN_FAULTS = 3


class Package(NamedTuple):
    """A wheel's contents, with what its file name claims."""

    filename: str
    name: str
    version: Version
    tags: frozenset[Tag]
    contents: Contents

    @classmethod
    def of(cls, path: Path, contents: Contents) -> Self:
        try:
            name, version, _, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename as error:
            raise BadInput(
                f"{path.name} is not a wheel's file name",
                "Give it back its name, of the form NAME-VERSION-PYTHON-ABI-PLATFORM.whl.",
            ) from error
        return cls(path.name, name, version, tags, contents)

    def requirements(self) -> Iterator[Requirement]:
        """Yield the requirements that apply on Linux, with no extras."""
        cpu = next((cpu for cpu in PLATFORMS if self.is_for(cpu)), "aarch64")
        machine = {"extra": "", "platform_machine": cpu, "sys_platform": "linux"}
        for requirement in filter(None, map(_requirement, self.contents.requires)):
            if not requirement.marker or requirement.marker.evaluate(machine):
                requirement.name = canonicalize_name(requirement.name)
                yield requirement

    def is_for(self, cpu: str) -> bool:
        return all(tag.platform.endswith(f"_{cpu}") for tag in self.tags)


def identity_findings(package: Package) -> Iterator[Finding]:
    """Compare the file's name with its metadata, and its files with its RECORD."""
    contents, filename = package.contents, package.filename
    directory = contents.dist_info.removesuffix(".dist-info").rpartition("-")[::2]
    claims = {"METADATA": (contents.name, contents.version), ".dist-info directory": directory}
    faults = [
        f"its {place} says {f'{name} {version}'.strip() or 'nothing'}"
        for place, (name, version) in claims.items()
        if (canonicalize_name(name), _version(version)) != (package.name, package.version)
    ]
    faults += [
        f"it requires {x!r}, which is malformed" for x in contents.requires if not _requirement(x)
    ]
    if faults:
        message = f"{filename}: {listing(faults, SHOWN_FAULTS, '; ')}"
        yield Finding(id=f"metadata:{package.name}", message=message)
    if _tags(contents.tags) != package.tags:
        message = f"{filename}: its WHEEL file says {', '.join(contents.tags) or 'nothing'}"
        yield Finding(id=f"tag:{package.name}", message=message)
    if contents.record_faults:
        changes = listing(contents.record_faults, SHOWN_FAULTS, "; ")
        message = f"{filename} differs from its RECORD: {changes}"
        yield Finding(id=f"record:{package.name}", message=message)


def system_findings(package: Package) -> Iterator[Finding]:
    """Find binaries that are damaged, are for another CPU, or need a newer system."""
    for path, binary in package.contents.binaries.items():
        if binary.unreadable:
            message = f"{path} cannot be read: {binary.unreadable}"
            yield Finding(id=f"unreadable:{path}", message=message)
        if binary.cpu and not package.is_for(binary.cpu):
            platforms = ", ".join(sorted({tag.platform for tag in package.tags}))
            message = f"{path} is compiled for {binary.cpu}, in a wheel tagged {platforms}"
            yield Finding(id=f"cpu:{path}", message=message)
        for library, newest in SYSTEM.items():
            needs = (symbol.partition("_")[::2] for symbol in binary.symbol_versions)
            beyond = [
                (version, prefix)
                for prefix, number in needs
                if prefix in newest and (version := _version(number)) and version > newest[prefix]
            ]
            if beyond:
                version, prefix = max(beyond)
                yield Finding(
                    id=f"{library}:{path}",
                    message=f"{path} needs {prefix}_{version}; Ubuntu 24.04's {library} ends at "
                    f"{prefix}_{newest[prefix]}",
                )


def duplicate_findings(packages: Sequence[Package]) -> Iterator[Finding]:
    """Find projects that the set has in several versions. One version may have a wheel per CPU."""
    for name in dict.fromkeys(package.name for package in packages):
        versions = sorted({package.version for package in packages if package.name == name})
        if len(versions) > 1:
            listed = ", ".join(map(str, versions))
            message = f"only one version of {name} can be installed, and the set has {listed}"
            yield Finding(id=f"duplicate:{name}", message=message)


def conflict_findings(
    packages: Sequence[Package], dependencies: Mapping[str, str], matched_sets: Sequence[MatchedSet]
) -> Iterator[Finding]:
    """Find versions that cannot work together. Local parts, such as +cu130, are ignored."""
    locked = {str(canonicalize_name(name)): _version(text) for name, text in dependencies.items()}
    versions = {name: version for name, version in locked.items() if version}
    versions |= {package.name: package.version for package in packages}
    faults: dict[str, list[str]] = {"torch": []} | {each.name: [] for each in matched_sets}

    torches = {"the set has": versions.get("torch")}
    torches |= {
        f"{p.name} was compiled against": _version(p.contents.torch or "") for p in packages
    }
    known = {who: version for who, version in torches.items() if version}
    if len({version.public for version in known.values()}) > 1:
        faults["torch"] += [f"{who} torch {version}" for who, version in known.items()]
    elif known:
        versions.setdefault("torch", next(iter(known.values())))

    for matched in matched_sets:
        present = {name: versions[name].public for name in matched.projects if name in versions}
        if len(set(present.values())) > 1:
            listed = ", ".join(f"{name} {version}" for name, version in present.items())
            faults[matched.name].append(f"{matched.consequence}: {listed}")
    set_of = {project: each.name for each in matched_sets for project in each.projects}

    needs = [(package.name, wanted) for package in packages for wanted in package.requirements()]
    for _, wanted in needs:  # With no lock, an exact pin says what the set will have.
        for part in wanted.specifier:
            if part.operator == "==" and (exact := _version(part.version)):
                versions.setdefault(wanted.name, exact)
    for who, wanted in needs:
        subject = set_of.get(wanted.name, wanted.name)
        have = versions.get(wanted.name)
        if subject in faults and have and not wanted.specifier.contains(have, prereleases=True):
            faults[subject].append(f"{who} requires {wanted.name}{wanted.specifier}, not {have}")
    for subject, lines in faults.items():
        if lines:
            yield Finding(id=f"conflict:{subject}", message="; ".join(lines))


def _tags(texts: Sequence[str]) -> set[Tag]:
    try:
        return {tag for text in texts for tag in parse_tag(text)}
    except ValueError:
        return set()


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _requirement(text: str) -> Requirement | None:
    try:
        return Requirement(" ".join(text.split()))
    except InvalidRequirement:
        return None
