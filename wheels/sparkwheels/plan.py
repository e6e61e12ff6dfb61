"""Give each component its key: a hash of all that can change its wheel, and of nothing else."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sparkwheels import environments, requirements, sources
from sparkwheels.frozen import fingerprint
from sparkwheels.lock.model import Component, Lock, source_of
from sparkwheels.lock.refresh import overrides_of
from sparkwheels.patches import Patch
from sparkwheels.pins import GitPin, PackageFile, Source
from sparkwheels.project import Project
from sparkwheels.recipes.base import SHARED_ABI, Recipe

KEY_DIGITS = 12


@dataclass(frozen=True)
class Target:
    """One wheel to be had."""

    component: str
    recipe: Recipe
    locked: Component
    source: Source | None
    inputs: Mapping[str, Source]
    patches: tuple[Patch, ...]
    environment: tuple[PackageFile, ...]
    platform: Mapping[str, str]  # What any compiled part of it depends on.
    identity: Mapping[str, str]  # All that the key hashes, labelled for people.
    key: str
    version: str

    def sources(self) -> list[Source]:
        return [*filter(None, [self.source]), *self.inputs.values(), *self.environment]

    def source_in_words(self) -> str:
        if isinstance(self.source, GitPin):
            return f"{self.source.url}@{self.source.commit}"
        if self.locked.source:
            return self.locked.source.asked
        return "a local directory" if self.source else "sparkwheels"


def plan(project: Project, lock: Lock) -> dict[str, Target]:
    """Every component's target, each after those that it needs."""
    targets: dict[str, Target] = {}
    for name in project.profile.in_order():
        targets[name] = _target(project, lock, name, targets)
    return targets


def key_of(identity: Mapping[str, str]) -> str:
    # A version's local part drops the leading zeros of a key that happens to be all digits.
    return fingerprint(identity).lstrip("0")[:KEY_DIGITS]


def _target(project: Project, lock: Lock, name: str, earlier: Mapping[str, Target]) -> Target:
    recipe, locked = project.profile.components[name], lock.components[name]
    python = project.engine.toolchain.python
    source = source_of(recipe, locked.source, project.cpu, python)
    inputs = locked.inputs_for(project.cpu, python)
    pins = lock.builds[name].packages if name in lock.builds else ()
    environment = tuple(environments.wheels_for(project, pins))
    platform = platform_of(project, environment if recipe.compiles else None)
    requires = set(map(requirements.name_of, locked.requires))
    identity = {
        "recipe": f"{recipe.recipe}, revision {recipe.revision}",
        "version": f"{locked.name} {locked.version}",
        "source": content_of(source) if source else "",
        "patches": " ".join(patch.digest[:16] for patch in project.patches[name]),
        "requirements": fingerprint(locked.requires)[:16],
        "overrides": ", ".join(
            line for line in overrides_of(project) if requirements.name_of(line) in requires
        ),
        "build dependencies": fingerprint([wheel.sha256 for wheel in environment])[:16],
        **platform,
        **{f"input {key}": content_of(value) for key, value in inputs.items()},
        **{f"needs {earlier[need].locked.name}": earlier[need].key for need in recipe.needs},
        **{key: json.dumps(value, sort_keys=True) for key, value in recipe.settings().items()},
    }
    identity = {label: value for label, value in identity.items() if value}
    key = key_of(identity)
    archs = ".".join(arch.sm.replace("_", "") for arch in project.profile.arch)
    version = f"{locked.version}+{archs}.{key}"
    patches = project.patches[name]
    return Target(
        name, recipe, locked, source, inputs, patches, environment, platform, identity, key, version
    )


def platform_of(project: Project, environment: tuple[PackageFile, ...] | None) -> dict[str, str]:
    """`environment` is None for a wheel that no compiler touches."""
    platform = {"arch": " ".join(map(str, project.profile.arch)), "cpu": project.cpu}
    if environment is None:
        return platform
    toolchain = project.engine.toolchain
    versions = {name: toolchain.packages.get(name, "") for name in project.profile.base.provides}
    versions |= {wheel.name: wheel.filename.split("-")[1] for wheel in environment}
    platform |= {name: versions[name] for name in SHARED_ABI if versions.get(name)}
    if project.profile.base.cuda_home:
        platform["cuda-toolkit"] = f"that of {project.profile.base.image}"
    tools = {"python": toolchain.python, "compiler": toolchain.compiler, "glibc": toolchain.glibc}
    return platform | tools


def content_of(source: Source) -> str:
    if isinstance(source, Path):
        return f"tree {sources.tree_digest(source)[:32]}"
    if isinstance(source, GitPin):
        return " ".join([source.commit, *(f"{sub.path}={sub.commit}" for sub in source.submodules)])
    return f"sha256 {source.sha256[:32]}"
