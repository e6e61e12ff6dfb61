"""A release: the whole set of wheels for one profile and CPU, as the index stores it."""

from typing import Literal, Self

from pydantic import Field, JsonValue

from sparkwheels.core.pins import FileName, PackagePin, Sha256
from sparkwheels.core.platforms import Cpu, is_only_for
from sparkwheels.util.frozen import Frozen

METAPACKAGE = "sparkwheels-stack"


class Wheel(Frozen):
    component: str
    recipe: str
    name: str
    version: str
    filename: FileName
    sha256: Sha256
    size: int
    key: str
    origin: str  # In words: what was compiled here, and what was taken from upstream's wheel.
    source: str  # In words: "vllm==0.35.0", or a repository and commit.
    patches: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Release(Frozen):
    format: Literal[1] = 1
    id: str  # Twelve hex digits, from the content: the same set is the same release.
    profile: str
    cpu: Cpu
    python: str
    arch: tuple[str, ...]
    driver: int  # The oldest that the profile serves.
    base: str
    images_only: bool = False  # The base provides CUDA and torch, so hosts cannot install it.
    wheels: tuple[Wheel, ...]
    # Some of the same components again, for hosts whose Python is not `python`.
    other_pythons: tuple[Wheel, ...] = Field((), exclude_if=lambda wheels: not wheels)
    dependencies: tuple[PackagePin, ...]
    audit: dict[str, JsonValue]
    # The models whose kernels the jit-cache holds. Omitted if empty, so older versions can read it.
    models: tuple[str, ...] = Field((), exclude_if=lambda models: not models)

    @property
    def all_wheels(self) -> tuple[Wheel, ...]:
        return (*self.wheels, *self.other_pythons)

    def for_python(self, python: str) -> Self:
        """Return the release as if built with this Python: `wheels` are those that it installs."""
        swaps = {w.name: w for w in self.other_pythons if is_only_for(python, w.filename)}
        wheels = tuple(swaps.get(wheel.name, wheel) for wheel in self.wheels)
        others = tuple(wheel for wheel in self.all_wheels if wheel not in wheels)
        return self.model_copy(update={"python": python, "wheels": wheels, "other_pythons": others})
