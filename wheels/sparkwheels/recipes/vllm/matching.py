"""Find the published vLLM whose binaries a tree may use, by comparing the tree with its sdist."""

import filecmp
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from sparkwheels.core import requirements
from sparkwheels.recipes import pep517
from sparkwheels.recipes.context import BuildContext, Releases, SourceContext
from sparkwheels.recipes.specs import PackageSpec
from sparkwheels.recipes.vllm import externals
from sparkwheels.recipes.vllm.common import NATIVE_SOURCES, RUST_SOURCES
from sparkwheels.util.console import listing
from sparkwheels.util.errors import Failure

# The two names that upstream's wheel can have among a component's inputs. The second means that the
# tree's Rust differs, so the wheel's Rust front end might not work with the tree's Python.
RELEASE, RELEASE_WITHOUT_RUST = "release", "release without Rust"
DIFFERENCES_NAMED = 8
# The parts of upstream's sdist that the comparisons read.
COMPARED = (*NATIVE_SOURCES, *RUST_SOURCES, "pyproject.toml", "requirements/")

Compare = Callable[[Path, Path], list[str]]  # Takes our tree and upstream's; lists differences.


@dataclass(frozen=True)
class UpstreamMatch:
    """How a published version of vLLM compares with our tree."""

    version: str
    differences: list[str]  # Empty if its binaries fit the tree.
    has_same_rust: bool

    @property
    def spec(self) -> PackageSpec:
        return PackageSpec(f"vllm=={self.version}")

    @property
    def input_name(self) -> str:
        return RELEASE if self.has_same_rust else RELEASE_WITHOUT_RUST

    def describe_differences(self) -> str:
        return listing(self.differences, DIFFERENCES_NAMED)


def nearest_upstream(context: SourceContext, insisted: str, compare: Compare) -> UpstreamMatch:
    """Return a published version that does not differ from the tree, or else the nearest one.

    `insisted` is the profile's `release` setting. That version is taken without a comparison.
    """
    if insisted:
        return UpstreamMatch(insisted, [], has_same_rust=True)
    releases = context.releases
    assert releases is not None
    tried: dict[Version, UpstreamMatch] = {}
    for version in _likely_versions(releases, Version(context.version)):
        if version in tried:
            continue
        with releases.source(PackageSpec(f"vllm=={version}"), COMPARED) as theirs:
            same_rust = not rust_differences(context.tree, theirs)
            tried[version] = UpstreamMatch(str(version), compare(context.tree, theirs), same_rust)
        if not tried[version].differences:
            return tried[version]
    if not tried:
        raise Failure("no release of vLLM is known to compare it with", "Run without --offline.")
    return min(tried.values(), key=lambda release: len(release.differences))


def upstream_input(context: BuildContext) -> str | None:
    """Return the name of the input that is upstream's wheel, if the component has one."""
    return next((name for name in (RELEASE, RELEASE_WITHOUT_RUST) if name in context.inputs), None)


def _likely_versions(releases: Releases, own: Version) -> Iterator[Version]:
    """Yield the published versions on both sides of the tree's, and the one that was locked.

    The locked one is for forks, whose tags are often missing or years old.
    """
    locked = releases.locked_version("vllm")
    if locked == own:
        yield own  # If this one fits, the package index is never asked.
    published = releases.versions("vllm")
    earlier = [version for version in published if version <= own]
    yield from (earlier or published)[-1:]
    if locked:
        yield locked
    if earlier and own not in published:
        yield from published[len(earlier) : len(earlier) + 1]


def external_differences(tree: Path, upstream: Path) -> list[str]:
    """Return the externals that the trees pin differently, and torch, which they link against."""
    ours, theirs = externals.read(tree), externals.read(upstream)
    moved = [
        name
        for name in {**ours, **theirs}
        if name not in ours or name not in theirs or ours[name].spec != theirs[name].spec
    ]
    return [*moved, *_torch_difference(tree, upstream)]


def native_differences(tree: Path, upstream: Path) -> list[str]:
    """Return the differences that would change the libraries or the wheel's entry points."""
    found = _differing_files(tree, upstream, NATIVE_SOURCES)
    ours, theirs = pep517.pyproject(tree), pep517.pyproject(upstream)
    if any(ours.get(table) != theirs.get(table) for table in ("build-system", "project")):
        found.append("pyproject.toml")
    return [*found, *_torch_difference(tree, upstream)]


def rust_differences(tree: Path, upstream: Path) -> list[str]:
    return _differing_files(tree, upstream, RUST_SOURCES)


def _torch_difference(tree: Path, upstream: Path) -> list[str]:
    def torch_of(root: Path) -> list[str]:
        listed = requirements.read(root / "requirements/cuda.txt")
        return [requirements.checked(x) for x in listed if requirements.name_of(x) == "torch"]

    return [] if torch_of(tree) == torch_of(upstream) else ["the version of torch"]


def _differing_files(tree: Path, upstream: Path, prefixes: tuple[str, ...]) -> list[str]:
    def names(root: Path) -> set[str]:
        tops = {root / prefix.partition("/")[0] for prefix in prefixes}
        paths = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
        return {
            name for path in paths if (name := str(path.relative_to(root))).startswith(prefixes)
        }

    everything = sorted(names(tree) | names(upstream))
    _, changed, on_one_side = filecmp.cmpfiles(tree, upstream, everything, shallow=False)
    return sorted([*changed, *on_one_side])
