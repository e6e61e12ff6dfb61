"""What the stages hand to a recipe. A recipe knows nothing else of them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from packaging.version import Version

from sparkwheels.core.device import GB10
from sparkwheels.core.pins import LockedComponent, Source
from sparkwheels.core.platforms import Arch, Cpu
from sparkwheels.core.wheelfile import Content, Members
from sparkwheels.engines import Sandbox
from sparkwheels.recipes.specs import PackageSpec
from sparkwheels.sources import Vault

CUDA_PARTS = "cccl,crt,cublas,cudart,curand,nvcc,nvrtc,nvvm"
Costs = Sequence[tuple[str, int, float]]  # An object file's pattern, its memory and its seconds.


class Releases(Protocol):
    """The package index, as a recipe sees it while its component is being locked."""

    def locked_version(self, name: str) -> Version | None:
        """Return the version of this package that the component has used until now."""

    def versions(self, name: str) -> list[Version]:
        """Return the published versions, oldest first. Offline, there are none."""

    def wheel(self, spec: PackageSpec) -> Path:
        """Return the wheel that the lock would pin."""

    def source(self, spec: PackageSpec, prefixes: tuple[str, ...]) -> AbstractContextManager[Path]:
        """Unpack the sdist's paths that have these prefixes, for the length of a `with` block."""


@dataclass(frozen=True)
class SourceContext:
    """What a recipe can look at while the lock is being made."""

    tree: Path  # With the patches applied.
    archive: Path | None  # The sdist or wheel that it came from.
    version: str  # The best guess, for a tree that does not know its own.
    needed: Mapping[str, LockedComponent]
    cuda: str
    sandbox: Callable[[Sequence[str]], Sandbox]  # The tree as `src`, with these requirements.
    driver: int = GB10.driver  # The profile's.
    releases: Releases | None = None

    @property
    def toolkit(self) -> str:
        """The requirement that brings nvcc and CUDA's headers."""
        return f"cuda-toolkit[{CUDA_PARTS}]=={self.cuda}.*"


class FetchContext(Protocol):
    """What a recipe has for downloads that the lock pins only indirectly."""

    cpu: Cpu
    vault: Vault

    def needed_source(self, distribution: str) -> AbstractContextManager[Path]:
        """Lay out the patched source of a needed component, for the length of a `with` block."""


class BuildContext(FetchContext, Protocol):
    """What a recipe has while it builds one wheel."""

    component: str
    locked: LockedComponent
    key: str
    version: str  # Upstream's, with our local part.
    archs: tuple[Arch, ...]
    source: Source | None
    inputs: Mapping[str, Source]  # The other downloads that its metadata asked for.
    input_hashes: Mapping[str, str]  # The hash of each input, as in the key.
    source_hash: str  # The hash of its source, before any patch.
    environment_hash: str  # The hash of its build dependencies.
    needed: Mapping[str, Path]  # The wheel of each component that this one needs.
    profile_file: Path  # For messages.

    root: Path  # A folder of its own, in which the sandbox runs.
    tree: Path  # The patched source.
    patched_paths: set[str]
    log: Path
    parts_folder: Path
    audit_cache: Path

    launcher: str  # The command to put before a compiler, so that it keeps to the budget.
    queue_length: int  # How many jobs ninja should start.

    @property
    def sandbox(self) -> Sandbox:
        """The locked build environment, with no network and the needed wheels importable."""

    def compile(self, sandbox: Sandbox, doing: str, *argv: str, costs: Costs = ()) -> None:
        """Run a step that starts compilers, within the budget."""

    def estimate(self, objects: Sequence[str], costs: Costs) -> list[tuple[int, float]]:
        """Return each object file's memory and seconds: as last measured, else from `costs`."""

    def file(self, name: str) -> Path:
        """Return one of the inputs, as it was downloaded."""

    def tool(self, name: str) -> Path:
        """Return an input that is a wheel of programs, for the CPU that runs it fastest here."""

    def lay_out(self, name: str) -> str:
        """Unpack one of the inputs, and return its place under the root."""

    def part(self, kind: str, identity: object) -> Path:
        """Return where a compiled part is kept, for any later wheel that can use it.

        A file that is there has been verified. Put one there with `keep_command`.
        """

    def portable_part(self, kind: str, identity: object) -> Path:
        """Like `part`, for one that is the same with every CPU and toolchain."""

    def keep_command(self, result: str, part: str) -> list[str]:
        """Return the command that keeps `result` as the part of that name, mounted in `parts`."""

    def archive(
        self, kind: str, identity: object, make: Callable[[], Members]
    ) -> dict[str, Content]:
        """Return the members of a part, calling `make` only if no earlier build has kept them."""
