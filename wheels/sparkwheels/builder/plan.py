"""Compute each component's key: a hash of exactly the inputs that can change its wheel."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sparkwheels import sources
from sparkwheels.core import requirements, wheelfile
from sparkwheels.core.pins import GitPin, LockedComponent, PackageFile, PackagePin, Source
from sparkwheels.core.platforms import PYTHONS, is_only_for
from sparkwheels.engines.base_image import is_plain
from sparkwheels.lock import environments, native_packages
from sparkwheels.lock.environments import BuildHost
from sparkwheels.lock.model import Lock, inputs_of, source_of
from sparkwheels.patches import Patch
from sparkwheels.profile import Profile
from sparkwheels.profile.loaded import LoadedProfile
from sparkwheels.recipes.base import SHARED_ABI, Recipe
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import fingerprint

KEY_DIGITS = 12


@dataclass(frozen=True)
class Target:
    """One wheel to build."""

    component: str
    recipe: Recipe
    locked: LockedComponent
    source: Source | None
    inputs: Mapping[str, Source]
    patches: tuple[Patch, ...]
    environment: tuple[PackageFile, ...]
    platform: Mapping[str, str]  # The CPU, compiler and libraries that compiled code depends on.
    needs: Mapping[str, "Target"]
    identity: Mapping[str, str]  # The inputs that the key hashes, by label.
    key: str
    version: str
    # For an emulated builder: the x86_64 builds of its wheels of programs. They are in no key.
    twins: Mapping[PackageFile, PackageFile]
    other_python: str = ""  # Set if it is for hosts whose Python is not the builder's.

    @property
    def name(self) -> str:
        """What tells it from a release's other targets, in results and in messages."""
        suffix = f" for Python {self.other_python}" if self.other_python else ""
        return self.component + suffix

    def sources(self) -> list[Source]:
        """Return everything that must be in the vault before the build starts."""
        own = [self.source] if self.source else []
        return [*own, *self.inputs.values(), *self.environment]

    def all_needs(self) -> dict[str, "Target"]:
        """Return the components that are installed while it is built, each after its own needs."""
        found: dict[str, Target] = {}
        for name, need in self.needs.items():
            found |= {**need.all_needs(), name: need}
        return found

    def describe_source(self) -> str:
        if isinstance(self.source, GitPin):
            return f"{self.source.url}@{self.source.commit}"
        if self.locked.source:
            return self.locked.source.asked
        return "a local directory" if self.source else "sparkwheels"


def plan(profile: LoadedProfile, host: BuildHost, lock: Lock) -> dict[str, Target]:
    """Return every component's target, each after those that it needs."""
    targets: dict[str, Target] = {}
    for name in profile.settings.in_order():
        targets[name] = _target(profile, host, lock, name, targets)
    return targets


def plan_other_pythons(profile: LoadedProfile, host: BuildHost, lock: Lock) -> dict[str, Target]:
    """Return a target for each other Python, where upstream has one wheel for each version."""
    targets = {}
    for name, recipe in profile.settings.components.items():
        pinned = lock.components[name].source
        if recipe.wheel and not recipe.needs and pinned and isinstance(pinned.pin, PackagePin):
            ours = host.engine.toolchain.python
            files = _wheel_for_each(pinned.pin, host, {ours, *PYTHONS})
            if not files.pop(ours, None):
                continue
            for python, file in files.items():
                target = replace(_target(profile, host, lock, name, {}, file), other_python=python)
                targets[target.name] = target
    return targets


def _wheel_for_each(pin: PackagePin, host: BuildHost, pythons: set[str]) -> dict[str, PackageFile]:
    """Return the wheels that are built for just one of these Pythons, by that Python."""
    found = {}
    for python in sorted(pythons):
        with suppress(Failure):  # It has no wheel for this Python.
            file = sources.select_wheel(pin, host.cpu, python)
            if is_only_for(python, file.filename):
                found[python] = file
    return found


def key_of(identity: Mapping[str, str]) -> str:
    # A version's local part drops the leading zeros of a key that happens to be all digits.
    return fingerprint(identity).lstrip("0")[:KEY_DIGITS]


def _target(
    profile: LoadedProfile,
    host: BuildHost,
    lock: Lock,
    name: str,
    earlier: Mapping[str, Target],
    source: Source | None = None,
) -> Target:
    settings, locked = profile.settings, lock.components[name]
    recipe = settings.components[name].with_kernels(lock.model_modules())
    patches = profile.patches_for(name, locked.version)
    python = host.engine.toolchain.python
    source = source or source_of(recipe, locked.source, host.cpu, python)
    inputs = inputs_of(locked, host.cpu, python)
    needs = {} if locked.builds_alone else {need: earlier[need] for need in recipe.needs}
    pins = lock.builds[name].packages if name in lock.builds else ()
    environment = tuple(environments.wheels_for(host, pins))
    platform = platform_of(settings, host, environment if recipe.compiles else None)
    build_dependencies = [wheel.sha256 for wheel in environment]
    if locked.pure:  # Name nothing that depends on the CPU, so that both get the same key.
        del platform["cpu"]
        build_dependencies = [digest for pin in pins for digest in sorted(pin.files.values())]
    required = set(map(requirements.name_of, locked.requires))
    overrides = [line for line in settings.overrides() if requirements.name_of(line) in required]
    # This is a stored format: wheel records hold it, and rewording a label or a value would give
    # every wheel a new key. Empty values are left out, so a new input changes only its users' keys.
    identity = {
        "recipe": recipe_identity(recipe),
        "version": f"{locked.name} {locked.version}",
        "source": content_of(source, host.vault) if source else "",
        "patches": " ".join(patch.digest[:16] for patch in patches),
        "requirements": fingerprint(locked.requires)[:16],
        "overrides": ", ".join(overrides),
        "build dependencies": fingerprint(build_dependencies)[:16],
        **platform,
        **{f"input {label}": content_of(value) for label, value in inputs.items()},
        **{f"needs {need.locked.name}": need.key for need in needs.values()},
        **{label: json.dumps(value, sort_keys=True) for label, value in recipe.settings().items()},
    }
    identity = {label: value for label, value in identity.items() if value}
    key = key_of(identity)
    tool_pins = [*pins, *(pinned.pin for pinned in locked.inputs.values())]
    archs = ".".join(arch.sm.replace("_", "") for arch in settings.arch)
    return Target(
        component=name,
        recipe=recipe,
        locked=locked,
        source=source,
        inputs=inputs,
        patches=patches,
        environment=environment,
        platform=platform,
        needs=needs,
        identity=identity,
        key=key,
        version=f"{locked.version}+{archs}.{key}",
        twins=native_packages.x86_twins(tool_pins, python) if host.cpu == "aarch64" else {},
    )


def recipe_identity(recipe: Recipe) -> str:
    return f"{recipe.recipe}, revision {recipe.revision}"


def platform_of(
    profile: Profile, host: BuildHost, environment: tuple[PackageFile, ...] | None
) -> dict[str, str]:
    """Return what compiled code depends on. `environment` is None if no compiler is used."""
    platform = {"arch": " ".join(map(str, profile.arch)), "cpu": host.cpu}
    if environment is None:
        return platform
    toolchain = host.engine.toolchain
    versions = {name: toolchain.packages.get(name, "") for name in profile.base.provides}
    versions |= {wheel.name: wheelfile.version_of(wheel.filename) for wheel in environment}
    platform |= {name: versions[name] for name in SHARED_ABI if versions.get(name)}
    if profile.base.cuda_home:
        platform["cuda-toolkit"] = f"that of {profile.base.image}"
    elif not is_plain(profile.base.image):
        platform["base image"] = profile.base.image
    if profile.base.apt:
        platform["system packages"] = " ".join(sorted(set(profile.base.apt)))
    tools = {"python": toolchain.python, "compiler": toolchain.compiler, "glibc": toolchain.glibc}
    return platform | tools


def content_of(source: Source, vault: sources.Vault | None = None) -> str:
    """Return the text that stands for a source in a key. Given a vault, use its snapshots."""
    if isinstance(source, Path):
        digest = vault.local.digest(source) if vault else sources.tree_digest(source)
        return f"tree {digest[:32]}"
    if isinstance(source, GitPin):
        return " ".join([source.commit, *(f"{sub.path}={sub.commit}" for sub in source.submodules)])
    return f"sha256 {source.sha256[:32]}"
