"""What a recipe is: a component's settings, and the steps from its source to a wheel."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from sparkwheels.core.pins import LockedComponent, Sha256, Source
from sparkwheels.core.requirements import Requirements, checked
from sparkwheels.core.wheelfile import Members
from sparkwheels.recipes.context import CUDA_PARTS, BuildContext, FetchContext, SourceContext
from sparkwheels.recipes.specs import GitSpec, IndexSpec, PackageSpec, SourceSpec, UrlSpec
from sparkwheels.recipes.workload import Workload
from sparkwheels.sources import Vault
from sparkwheels.util.frozen import Frozen

__all__ = [
    "CUDA_PARTS",
    "SHARED_ABI",
    "BuildContext",
    "Check",
    "Depth",
    "FetchContext",
    "Part",
    "Recipe",
    "SourceContext",
    "SourceMetadata",
    "Submodule",
    "Variables",
    "WheelContents",
]

# A wheel must be built against the very versions of these that it will run with.
SHARED_ABI = ("torch", "apache-tvm-ffi", "cuda-toolkit")

Variables = dict[
    Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")],
    Annotated[str, BeforeValidator(lambda v: str(int(v)) if isinstance(v, int) else v)],
]
Depth = Literal["install", "load", "kernels", "serve"]


@dataclass(frozen=True)
class SourceMetadata:
    """What the lock must know of a component before it is built."""

    name: str
    version: str
    requires: Sequence[str] = ()
    build_requires: Sequence[str] = ()
    # More downloads to pin. NAME@CPU is for that CPU alone.
    wants: Mapping[str, SourceSpec] = field(default_factory=dict)
    watches: Sequence[str] = ()  # Globs to add to `packaging_files`, for this source.
    builds_alone: bool = False  # Its wheel is the same whatever the components that it needs are.
    pure: bool = False  # Its wheel is the same for every CPU, so one build serves both.


@dataclass(frozen=True)
class WheelContents:
    """A wheel's members, before it gets our version and its record."""

    members: Members
    origin: str  # In words: what was compiled here, and what was taken from upstream's wheel.
    notes: Sequence[str] = ()
    tags: Sequence[str] = ()  # In place of those in its WHEEL file.
    repacked: bool = False


@dataclass(frozen=True)
class Part:
    """A piece of a wheel that any machine can build alone. `build` then reuses it."""

    name: str
    kept: Path  # From `BuildContext.part`, so its name is its key.
    costs: Sequence[tuple[int, float]]  # Each file's memory and seconds, as estimated.
    build: Callable[[BuildContext], None]


@dataclass(frozen=True)
class Check:
    """A function of a script, called in a process of its own where the release is installed."""

    depth: Depth
    script: Path
    function: str
    title: str
    seconds: int = 300
    slow: bool = False  # It runs only on images, and not in a build's own smoke test.
    excused_by: str = ""  # It is skipped if the release has an audit finding matching this glob.
    argument: str = ""  # Passed in the function's context, so that checks can share a function.
    needs_model: bool = False  # It runs only when the user names a model, and then alone.


class Submodule(Frozen):
    git: str
    ref: str


class Recipe(Frozen):
    """Builds one kind of component. Its fields are the settings that a profile can give."""

    revision: ClassVar[int] = 1  # Raise it when the same inputs would give another wheel.
    sources: ClassVar[tuple[str, ...]] = ("git", "sdist", "path")  # It takes one of these.
    compiles: ClassVar[bool] = True  # Whether the toolchain belongs in the key.
    changes_often: ClassVar[bool] = True  # Such wheels go into an image's last layer.
    packaging_files: ClassVar[tuple[str, ...]] = ()  # If one changes, metadata is read again.
    version_from_tags: ClassVar[bool] = False  # Whether its source never states its version.
    fetches_more: ClassVar[bool] = False  # Whether `fetch` needs the network.
    has_parts: ClassVar[bool] = False  # Whether `parts` lists work that other machines can do.
    not_in_key: ClassVar[frozenset[str]] = frozenset()  # Settings that cannot change the wheel.
    checks: ClassVar[tuple[Check, ...]] = ()

    recipe: str = Field(description='Default: "release" for a `wheel`, else "pep517".')
    git: str = Field("", description="A repository's URL or path.")
    ref: str = Field("HEAD", description="Its branch, tag or commit.")
    submodules: dict[str, Submodule] = Field(
        {}, description="Replacements, as `{ git, ref }` by the submodule's path."
    )
    sdist: str = Field("", description='A source release, like "hello==1.0", or its URL.')
    wheel: str = Field("", description='A binary release, like "hello==1.0", or its URL or path.')
    index: str = Field("", description="Another index to take `wheel` from, such as of nightlies.")
    path: str = Field("", description="A local project, uncommitted edits included.")
    sha256: Sha256 | None = Field(
        None, description="What the `sdist`, or a `wheel` that is one file, must hash to."
    )
    version: str = Field("", description="The version, for a source that does not tell its own.")
    patches: tuple[str, ...] = Field((), description="Files under patches/, applied in this order.")
    needs: tuple[str, ...] = Field(
        (), description="Components installed while this one is built, unless it is plain Python."
    )
    build_requires: Requirements = Field((), description="More packages for its build.")
    env: Variables = Field({}, description="Environment variables for its build.")

    @field_validator("sha256", "needs", mode="before")
    @classmethod
    def _in_lower_case(cls, given: Any) -> Any:
        if isinstance(given, list):
            return [str(item).lower() for item in given]
        return given.strip().lower() if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [key for key in ("git", "sdist", "wheel", "path") if getattr(self, key)]
        if len(given) != min(len(self.sources), 1) or set(given) - set(self.sources):
            wanted = f"one of {', '.join(self.sources)}" if self.sources else "no source"
            found = " and ".join(given) or "none"
            raise ValueError(f"recipe {self.recipe} takes {wanted}; this component has {found}")
        for key, owner in (("ref", "git"), ("submodules", "git")):
            if key in self.model_fields_set and owner not in given:
                raise ValueError(f"`{key}` goes with `{owner}`")
        if self.sha256 and not (self.sdist or self._wheel_url):
            raise ValueError(
                "`sha256` goes with `sdist`, or with a `wheel` that is a URL or a file"
            )
        if self.index and (not self.wheel or self._wheel_url):
            raise ValueError('`index` goes with a `wheel` that is a package\'s name, like "vllm"')
        if self.patches and not given:
            raise ValueError("it has no source to patch; patch the component that it needs")
        if self.version and not re.fullmatch(
            r"\d+(\.\d+)*(\.?(a|b|rc|post|dev)\d+)*", self.version
        ):
            raise ValueError(f"{self.version!r} is not a version, such as 1.2.0")
        self.source_spec()
        return self

    @property
    def rewrites_ptx(self) -> bool:
        """Whether it rewrites upstream's PTX. If so, it has parts, and its lock needs `driver`."""
        return False

    @property
    def _wheel_url(self) -> str:
        """The `wheel` as a URL if it names one file, and else empty."""
        if re.match(r"\w+://", self.wheel):
            return self.wheel
        return Path(self.wheel).absolute().as_uri() if self.wheel.endswith(".whl") else ""

    def system_packages(self) -> Mapping[str, str]:
        """Return the Debian packages that its build needs, each with a header that proves it."""
        return {}

    def source_spec(self) -> SourceSpec | None:
        """Return the source to pin, or None for a local path and for no source."""
        if self.git:
            swaps = {path: (new.git, new.ref) for path, new in self.submodules.items()}
            return GitSpec(self.git, self.ref, swaps)
        if re.match(r"\w+://", self.sdist):
            return UrlSpec(self.sdist, self.sha256)
        if self._wheel_url:
            url, _, digest = self._wheel_url.partition("#sha256=")
            return UrlSpec(url, self.sha256 or digest.lower() or None)
        if self.index:
            return IndexSpec(self.index, checked(self.wheel))
        return PackageSpec(checked(name)) if (name := self.sdist or self.wheel) else None

    def settings(self) -> dict[str, Any]:
        """Return the settings that go into the wheel's key, besides those that a pin covers."""
        skipped = {*Recipe.model_fields.keys() - {"env"}, *self.not_in_key}
        return self.model_dump(mode="json", exclude=skipped, exclude_defaults=True)

    def with_kernels(self, modules: Collection[str]) -> Self:
        """Return the recipe that also builds these FlashInfer modules, if it builds any."""
        return self

    def metadata_settings(self) -> dict[str, Any]:
        """Return the settings that can change what `read_metadata` finds."""
        return self.settings()

    def refusal(self, path: str) -> str | None:
        """Return the reason why a patch to this file could have no effect, if there is one."""
        return None

    def includes(self, path: str) -> bool:
        """Say whether a patch's change to this file is applied, or left out."""
        return True

    def lay_out(
        self, vault: Vault, source: Source, tree: Path, only: Collection[str] | None = None
    ) -> None:
        """Write the tree that patches apply to. `only` has the files that they touch."""
        vault.lay_out(source, tree)

    @abstractmethod
    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        """Return the name, version, requirements and downloads that the lock is to record."""

    def check_reachable(self, context: FetchContext, needed: Mapping[str, LockedComponent]) -> None:
        """Fail while locking if `fetch` would, so that one error lists all unreachable sources."""

    def fetch(self, context: BuildContext) -> None:
        """Download what the lock pins only indirectly. No later step has a network."""

    def workload(self, context: BuildContext) -> Workload:
        """Estimate what `build` would cost. `context.tree` may be absent. Download nothing."""
        return Workload(compiles=None) if self.compiles else Workload()

    def parts(self, context: BuildContext) -> Sequence[Part]:
        """Return its independent parts, longest first. A second call in one root must be quick."""
        return ()

    @abstractmethod
    def build(self, context: BuildContext) -> WheelContents:
        """Build the wheel's contents."""
