"""Lock one component: pin its source, read its metadata, and pin the downloads that this names."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sparkwheels import sources
from sparkwheels.core import requirements
from sparkwheels.core.pins import LockedComponent, PackageFile, PackagePin, Pin, Pinned, UrlPin
from sparkwheels.engines import Sandbox
from sparkwheels.lock import environments
from sparkwheels.lock.context import LockContext
from sparkwheels.lock.model import pins_source, source_of
from sparkwheels.lock.published import PublishedReleases
from sparkwheels.lock.resolve import SPARK_PYTHON, ResolveRequest, resolve
from sparkwheels.lock.versions import guess_version, known_version, public_version, version_of
from sparkwheels.recipes.base import SHARED_ABI, Recipe, SourceContext, SourceMetadata
from sparkwheels.recipes.specs import GitSpec, IndexSpec, PackageSpec, SourceSpec
from sparkwheels.sources import Vault
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, Failure, about, raise_all
from sparkwheels.util.frozen import fingerprint

# Stored locks hold a hash of these. A field that pins gain later must not make them stale.
HASHED_PIN_FIELDS: dict[str, Any] = {
    "asked": True,
    "pin": {
        "kind",
        "url",
        "ref",
        "commit",
        "submodules",
        "name",
        "version",
        "marker",
        "files",
        "sha256",
    },
}


class _NeededSources:
    """The `FetchContext` of a component that is being locked."""

    def __init__(self, context: LockContext, needed: Mapping[str, LockedComponent]) -> None:
        self.cpu, self.vault = context.cpu, context.vault
        self._profile, self._needed = context.profile, needed

    def needed_source(self, distribution: str) -> AbstractContextManager[Path]:
        name = next(name for name, locked in self._needed.items() if locked.name == distribution)
        recipe = self._profile.settings.components[name]
        source = source_of(recipe, self._needed[name].source, self.cpu, SPARK_PYTHON)
        return self._profile.patched_source(self.vault, name, source, self._needed[name].version)


def is_current(
    context: LockContext, name: str, old: LockedComponent, needed: Mapping[str, LockedComponent]
) -> bool:
    """Say whether a component's lock entry still matches its settings, source and patches."""
    recipe = context.profile.settings.components[name]
    if not pins_source(old, recipe):
        return False
    if recipe.path and recipe.version_from_tags and not recipe.version:
        tagged = version_of(context.vault, recipe, None)  # A new commit or tag changes it.
        if tagged and tagged != old.version:
            return False
    return old.spec == _metadata_hash(context, name, old.source, old.version, needed, old.watches)


def lock_component(
    context: LockContext,
    name: str,
    old: LockedComponent | None,
    needed: Mapping[str, LockedComponent],
    *,
    move: bool = False,
) -> LockedComponent:
    """Return a component's lock entry. Unchanged specs keep their pins, unless `move` is set."""
    recipe = context.profile.settings.components[name]
    kept = {} if move or not old else {p.asked: p for p in (old.source, *old.inputs.values()) if p}
    spec = recipe.source_spec()
    source = (kept.get(str(spec)) or pin_spec(context.vault, spec)) if spec else None
    _check_hash(recipe, source)
    # Read and hash the same snapshot, or an edit saved in between would never be noticed.
    with context.vault.local.snapshot(Path(recipe.path)) if recipe.path else nullcontext():
        metadata = _read_metadata(context, name, source, old, needed, kept)
        version = public_version(recipe.version or metadata.version)
        metadata_hash = _metadata_hash(context, name, source, version, needed, metadata.watches)
    recipe.check_reachable(_NeededSources(context, needed), needed)
    faults: list[Failure] = []

    def pin_input(key: str, wanted: SourceSpec) -> Pinned | None:
        fetch = key.partition("@")[2] in ("", context.cpu)  # NAME@CPU is for that CPU alone.
        try:
            with about(key):
                return kept.get(str(wanted)) or pin_spec(context.vault, wanted, fetch=fetch)
        except Failure as fault:
            faults.append(fault)
            return None

    with ThreadPoolExecutor(8) as pool:
        pins = pool.map(pin_input, metadata.wants, metadata.wants.values())
        inputs = {key: pinned for key, pinned in zip(metadata.wants, pins, strict=True) if pinned}
    raise_all(sorted(faults, key=str))
    return LockedComponent(
        spec=metadata_hash,
        watches=tuple(metadata.watches),
        builds_alone=metadata.builds_alone,
        pure=metadata.pure,
        name=requirements.canonical(metadata.name),
        version=version,
        requires=tuple(dict.fromkeys(map(requirements.checked, metadata.requires))),
        build_requires=tuple(sorted(set(map(requirements.checked, metadata.build_requires)))),
        source=source,
        inputs=inputs,
    )


def _metadata_hash(
    context: LockContext,
    name: str,
    source: Pinned | None,
    version: str,
    needed: Mapping[str, LockedComponent],
    watches: Sequence[str],
) -> str:
    """Hash everything that the component's metadata is read from."""
    recipe = context.profile.settings.components[name]

    def is_packaging(path: str) -> bool:
        return any(fnmatchcase(path, glob) for glob in (*recipe.packaging_files, *watches))

    series = context.profile.patches_for(name, version)
    patches = [patch.digest for patch in series if any(map(is_packaging, patch.paths))]
    local = recipe.path and context.vault.local.digest(Path(recipe.path), is_packaging)
    settings = [recipe.recipe, recipe.revision, recipe.metadata_settings(), recipe.version]
    if recipe.rewrites_ptx:
        settings.append(context.profile.settings.driver)
    needs = {key: (other.version, other.spec) for key, other in needed.items()}
    pinned = source and source.model_dump(mode="json", include=HASHED_PIN_FIELDS)
    return fingerprint(
        [settings, recipe.sha256, pinned, local, patches, needs, context.profile.settings.cuda]
    )[:16]


def pin_spec(vault: Vault, spec: SourceSpec, *, fetch: bool = True) -> Pinned:
    """Resolve a spec to a commit or a hash. `fetch=False` trusts a URL's stated hash."""
    pin: Pin
    if isinstance(spec, GitSpec):
        pin = vault.pin_git(spec.url, spec.ref, spec.replacements, spec.only_submodules)
    elif isinstance(spec, PackageSpec):
        pin = vault.pin_package(spec.requirement)
    elif isinstance(spec, IndexSpec):
        pin = vault.pin_wheels(spec.index, spec.requirement)
    elif spec.sha256 and not fetch:
        pin = UrlPin(url=sources.redact_url(spec.url), sha256=spec.sha256)
    else:
        pin = vault.pin_url(spec.url, spec.sha256)
    return Pinned(asked=str(spec), pin=pin)


def _check_hash(recipe: Recipe, source: Pinned | None) -> None:
    if recipe.sha256 and source and isinstance(source.pin, PackagePin):
        found = sources.select_sdist(source.pin)
        if found.sha256 != recipe.sha256:
            raise BadInput(
                f"{found.filename} has sha256 {found.sha256}, not {recipe.sha256}",
                "If you changed the version, change the hash with it.",
            )


def _read_metadata(
    context: LockContext,
    name: str,
    pinned: Pinned | None,
    old: LockedComponent | None,
    needed: Mapping[str, LockedComponent],
    kept: Mapping[str, Pinned],
) -> SourceMetadata:
    recipe = context.profile.settings.components[name]
    source = source_of(recipe, pinned, context.cpu, SPARK_PYTHON)
    known = known_version(context.vault, recipe, pinned, old)
    with context.profile.patched_source(context.vault, name, source, known) as tree:
        log = context.vault.home.logs / f"{context.profile.name}-{name}-metadata.log"
        files.remove(log)

        def sandbox(wanted: Sequence[str]) -> Sandbox:
            theirs = [line for other in needed.values() for line in other.requires]
            shared = [line for line in theirs if requirements.name_of(line) in SHARED_ABI]
            excluded = [
                *(other.name for other in needed.values()),
                *context.profile.settings.base.provides,
            ]
            request = ResolveRequest(
                [*wanted, *recipe.build_requires],
                excluded,
                [re.sub(r"\[.*?\]", "", line) for line in shared],
            )
            host = context.start_host()
            python = host.engine.toolchain.python
            pins = _locked_build_packages(context, name, wanted) or resolve(
                context.vault, request, targets=[(context.cpu, python)]
            )
            wheels = environments.wheels_for(host, pins)
            environment = environments.obtain_for_build(host, wheels, log)
            bare = Sandbox(host.engine, tree.parent, log)
            return environments.activate(host, bare, environment).adding(recipe.env)

        version = known or guess_version(recipe, name, old, tree)
        releases = PublishedReleases(context.vault, context.cpu, kept)
        cuda, driver = context.profile.settings.cuda, context.profile.settings.driver
        archive = context.vault.file(source) if isinstance(source, PackageFile | UrlPin) else None
        return recipe.read_metadata(
            SourceContext(tree, archive, version, needed, cuda, sandbox, driver, releases)
        )


def _locked_build_packages(
    context: LockContext, name: str, wanted: Sequence[str]
) -> Sequence[PackagePin]:
    """Return the locked build environment if it has all that is wanted, to spare the network."""
    lock, recipe = context.stored, context.profile.settings.components[name]
    if name not in lock.components or name not in lock.builds:
        return ()
    if recipe.build_requires and not context.vault.access.offline:
        return ()  # The lock does not tell whether it has the profile's own `build_requires`.
    has_all = set(map(requirements.checked, wanted)) <= set(lock.components[name].build_requires)
    return lock.builds[name].packages if has_all else ()
