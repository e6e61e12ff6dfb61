"""A profile's settings. docs/reference/settings.md is generated from these descriptions."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, field_validator, model_validator

from sparkwheels import recipes
from sparkwheels.audit.policy import Policy
from sparkwheels.core.device import GB10
from sparkwheels.core.pins import Sha256
from sparkwheels.core.platforms import Arch, parse_archs
from sparkwheels.core.requirements import Requirements, canonical
from sparkwheels.engines.base_image import DEFAULT
from sparkwheels.profile.user_files import Format
from sparkwheels.recipes.base import Recipe, Variables
from sparkwheels.recipes.upstreams import AUDITED
from sparkwheels.util.errors import suggest
from sparkwheels.util.frozen import Frozen

NAME = r"[a-z0-9]([a-z0-9._-]{0,62}[a-z0-9])?"
AptPackages = tuple[Annotated[str, Field(pattern=r"^[a-z0-9][A-Za-z0-9.+:=~-]*$")], ...]
Packages = tuple[Annotated[str, AfterValidator(canonical)], ...]


def _archs(given: object) -> tuple[Arch, ...]:
    return parse_archs(" ".join(map(str, given)) if isinstance(given, list) else str(given))


def _model(entry: str) -> str:
    if re.match(r"\s*\w+://[^/\s]*@", entry):
        raise ValueError("a model's URL goes into the lock and the index, so leave its login out")
    return entry.strip()


class Base(Frozen):
    image: str = Field(
        DEFAULT,
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$",
        description='Under the builder and the runtime image. "bootstrap" makes Debian 13.',
    )
    apt: AptPackages = Field((), description="More system packages for the builder.")
    provides: Packages = Field(
        (), description="Python packages that the image has already. They are never installed."
    )
    cuda_home: str = Field("", description="The image's own CUDA toolkit, if it is to be used.")
    remove: Packages = Field((), description="Python packages to uninstall from the runtime image.")


class Runtime(Frozen):
    packages: Requirements = Field((), description="More packages for every host and image.")
    overrides: Requirements = Field(
        (), description="Each replaces what our wheels require of that package."
    )


class Download(Frozen):
    url: str
    sha256: Sha256


class LocalFile(Frozen):
    path: str


def _image_file(given: object) -> Download | LocalFile:
    is_local = isinstance(given, dict) and "path" in given
    return (LocalFile if is_local else Download).model_validate(given)


ImageFile = Annotated[Download | LocalFile, PlainValidator(_image_file)]


class Image(Frozen):
    tag: str = Field(
        "",
        pattern=r"^([a-z0-9][A-Za-z0-9_.:/-]*)?$",
        description="One more tag for the image of the promoted release.",
    )
    apt: AptPackages = Field((), description="More system packages.")
    replace: Requirements = Field(
        (), description="Packages installed in place of the release's, such as another NCCL."
    )
    remove: tuple[str, ...] = Field(
        (), description="Globs, under site-packages, of files to leave out."
    )
    strip: tuple[str, ...] = Field((), description="Likewise, of libraries to strip of symbols.")
    files: dict[Annotated[str, Field(pattern=r"^/[\w./-]+$")], ImageFile] = Field(
        {}, description="Files to add by absolute path: `{ url, sha256 }`, or a local `{ path }`."
    )
    env: Variables = Field({}, description="Environment variables.")

    def downloads(self) -> dict[str, Download]:
        return {place: file for place, file in self.files.items() if isinstance(file, Download)}

    def local_files(self) -> dict[str, Path]:
        local = {place: file for place, file in self.files.items() if isinstance(file, LocalFile)}
        return {place: Path(file.path).expanduser() for place, file in local.items()}


class Profile(Frozen):
    format: Format = Field(1, description="The version of this format.")
    arch: Annotated[tuple[Arch, ...], PlainValidator(_archs)] = Field(
        (GB10.arch,), description='The GPU, like "12.1a" or "sm_121a", or a list.'
    )
    driver: int = Field(GB10.driver, ge=100, le=9999, description="The oldest driver to serve.")
    cuda: str = Field(
        "13.0", pattern=r"^\d+\.\d+$", description="The CUDA toolkit. It must be torch's."
    )
    upstream_index: str = Field(
        "", description="Where public packages come from (default: what uv or pip is set up for)."
    )
    models: tuple[Annotated[str, AfterValidator(_model)], ...] = Field(
        (),
        description="Model recipes, Hub ids or directories, each followed by any flags for vLLM. "
        "The jit-cache gets the kernels that they load.",
    )
    base: Base = Base()
    runtime: Runtime = Runtime()
    image: Image = Image()
    audit: Policy = Policy()
    components: dict[str, Annotated[Recipe, PlainValidator(recipes.configure)]]

    @field_validator("cuda", mode="before")
    @classmethod
    def _accept_number(cls, given: Any) -> Any:
        return str(given) if isinstance(given, float) else given

    @field_validator("audit")
    @classmethod
    def _known_families(cls, policy: Policy) -> Policy:
        policy.check_families(AUDITED.families)
        return policy

    @model_validator(mode="after")
    def _check_components(self) -> Self:
        if not self.components:
            raise ValueError("it has no components; add a table such as [components.hello]")
        for name, recipe in self.components.items():
            if not re.fullmatch(NAME, name):
                raise ValueError(f"name component {name!r} with letters, digits, - and _ only")
            for need in recipe.needs:
                if need not in self.components:
                    hint = suggest(need, self.components)
                    raise ValueError(f"component {name} needs {need!r}, which is not there. {hint}")
        self.in_order()  # It refuses a circle.
        return self

    def overrides(self) -> list[str]:
        """Return what replaces our wheels' requirements. What the base provides has no version."""
        return [*self.runtime.overrides, *self.base.provides]

    def in_order(self) -> list[str]:
        """Return the components, each after those that it needs."""
        return list(dict.fromkeys(n for name in self.components for n in self.closure(name)))

    def closure(self, name: str, through: tuple[str, ...] = ()) -> list[str]:
        """Return all that a component needs, directly or not, followed by the component itself."""
        if name in through:
            raise ValueError(f"components need one another: {' -> '.join((*through, name))}")
        below = (self.closure(need, (*through, name)) for need in self.components[name].needs)
        return list(dict.fromkeys([*(n for names in below for n in names), name]))
