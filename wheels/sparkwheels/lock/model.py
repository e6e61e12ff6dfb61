"""The contents of a lock. Each part records its inputs, and is redone only if they change."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from sparkwheels import sources
from sparkwheels.core.pins import (
    LockedComponent,
    PackagePin,
    Pin,
    Pinned,
    Source,
    UrlPin,
    WheelsPin,
)
from sparkwheels.core.platforms import Cpu
from sparkwheels.recipes.base import Recipe
from sparkwheels.sources.tags import select_wheel_url
from sparkwheels.util.frozen import Frozen


class Environment(Frozen):
    spec: str = ""  # A hash of the requirements that were resolved.
    packages: tuple[PackagePin, ...] = ()


class LockedModel(Frozen):
    """The FlashInfer modules that one of the profile's models loads."""

    asked_of: str  # A hash of the versions of vLLM and FlashInfer, and of the arch.
    question: str  # A hash of the model, its flags and its variables.
    modules: tuple[str, ...] = ()


class Lock(Frozen):
    format: Literal[1] = 1
    base: dict[Cpu, dict[str, str]] = {}  # For each CPU, the base image and its name by digest.
    provided: tuple[str, ...] = ()
    components: dict[str, LockedComponent] = {}
    runtime: Environment = Environment()
    image: Environment = Environment()
    builds: dict[str, Environment] = {}
    models: dict[str, LockedModel] = {}

    def model_modules(self) -> set[str]:
        return {name for model in self.models.values() for name in model.modules}

    def environments(self) -> list[Environment]:
        return [self.runtime, self.image, *self.builds.values()]

    def pins(self) -> Iterator[tuple[str, Pinned]]:
        """Yield every pinned source and input, paired with its name in messages."""
        for name, component in self.components.items():
            if component.source:
                yield name, component.source
            yield from ((f"{name}'s {key}", pinned) for key, pinned in component.inputs.items())


def pins_source(locked: LockedComponent, recipe: Recipe) -> bool:
    """Say whether a lock's entry is for the source that the profile now names."""
    spec = recipe.source_spec()
    return (locked.source.asked if locked.source else None) == (str(spec) if spec else None)


def source_of(recipe: Recipe, pinned: Pinned | None, cpu: Cpu, python: str) -> Source | None:
    """Return the file, commit or folder that a component is built from on this target."""
    if pinned is None:
        return Path(recipe.path) if recipe.path else None
    if recipe.sdist and isinstance(pinned.pin, PackagePin):
        return sources.select_sdist(pinned.pin)
    if recipe.wheel and isinstance(pinned.pin, UrlPin):
        return select_wheel_url([pinned.pin], cpu, python)
    return _for_target(pinned.pin, cpu, python)


def inputs_of(component: LockedComponent, cpu: Cpu, python: str) -> dict[str, Source]:
    """Return a component's other downloads for this target. NAME@CPU is for that CPU alone."""
    return {
        name.partition("@")[0]: _for_target(pinned.pin, cpu, python)
        for name, pinned in component.inputs.items()
        if name.partition("@")[2] in ("", cpu)
    }


def _for_target(pin: Pin, cpu: Cpu, python: str) -> Source:
    """Return the wheel for this CPU and Python if the pin has several, and else the pin itself."""
    if isinstance(pin, WheelsPin):
        return select_wheel_url(pin.files, cpu, python)
    return sources.select_wheel(pin, cpu, python) if isinstance(pin, PackagePin) else pin
