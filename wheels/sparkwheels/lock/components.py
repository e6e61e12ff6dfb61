"""Lock one component: pin its source, survey it, and pin what the survey asks for."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from sparkwheels import environments, files, requirements, sources
from sparkwheels.engines import Sandbox
from sparkwheels.errors import BadInput, Failure, raise_all
from sparkwheels.frozen import fingerprint
from sparkwheels.lock import file
from sparkwheels.lock.model import Component, Pinned, source_of
from sparkwheels.lock.resolve import SPARK, Request, resolve
from sparkwheels.pins import GitPin, PackageFile, PackagePin, Pin, UrlPin
from sparkwheels.project import Project
from sparkwheels.recipes.base import SHARED_ABI, Facts, Recipe, Survey
from sparkwheels.recipes.wants import GitWant, PackageWant, Want
from sparkwheels.sources.faults import about

UNKNOWN_VERSION = "0.0.0"


def is_current(
    project: Project, name: str, old: Component, needed: Mapping[str, Component]
) -> bool:
    want = project.profile.components[name].want()
    same_source = (old.source.asked if old.source else None) == (str(want) if want else None)
    return same_source and old.spec == _spec(project, name, old.source, needed, old.watches)


def lock_component(
    project: Project,
    name: str,
    old: Component | None,
    needed: Mapping[str, Component],
    *,
    move: bool = False,
) -> Component:
    """Whatever is asked for as before keeps its pin, unless told to `move`."""
    recipe = project.profile.components[name]
    kept = {} if move or not old else {p.asked: p for p in (old.source, *old.inputs.values()) if p}
    want = recipe.want()
    source = (kept.get(str(want)) or pin_want(project, want)) if want else None
    _check_hash(project, recipe, source)
    guess = _version_of(project, source) or (old.version if old else UNKNOWN_VERSION)
    facts = _survey(project, name, source, recipe.version or guess, needed)
    recipe.probe(project, needed)
    faults: list[Failure] = []

    def pin_input(key: str) -> Pinned | None:
        try:
            with about(f"{name}'s {key}"):
                wanted = facts.wants[key]
                elsewhere = key.partition("@")[2] not in ("", project.cpu)
                return kept.get(str(wanted)) or pin_want(project, wanted, fetch=not elsewhere)
        except Failure as fault:
            faults.append(fault)
            return None

    with ThreadPoolExecutor(8) as pool:
        inputs = dict(zip(facts.wants, pool.map(pin_input, facts.wants), strict=True))
    raise_all(sorted(faults, key=str))
    return Component(
        spec=_spec(project, name, source, needed, facts.watches),
        watches=tuple(facts.watches),
        name=requirements.canonical(facts.name),
        version=_public_version(recipe.version or facts.version),
        requires=tuple(dict.fromkeys(map(requirements.checked, facts.requires))),
        build_requires=tuple(sorted(set(map(requirements.checked, facts.build_requires)))),
        source=source,
        inputs={key: pinned for key, pinned in inputs.items() if pinned},
    )


def _spec(
    project: Project,
    name: str,
    source: Pinned | None,
    needed: Mapping[str, Component],
    watches: Sequence[str],
) -> str:
    recipe = project.profile.components[name]

    def is_packaging(path: str) -> bool:
        return any(fnmatchcase(path, glob) for glob in (*recipe.packaging_files, *watches))

    patches = [p.digest for p in project.patches[name] if any(map(is_packaging, p.paths))]
    local = recipe.path and sources.tree_digest(Path(recipe.path), is_packaging)
    settings = [recipe.recipe, recipe.revision, recipe.surveyed_settings(), recipe.version]
    needs = {key: (other.version, other.spec) for key, other in needed.items()}
    return fingerprint(
        [settings, recipe.sha256, source, local, patches, needs, project.profile.cuda]
    )[:16]


def pin_want(project: Project, want: Want, *, fetch: bool = True) -> Pinned:
    pin: Pin
    if isinstance(want, GitWant):
        pin = project.vault.pin_git(want.url, want.ref, want.replacements, want.only_submodules)
    elif isinstance(want, PackageWant):
        pin = project.vault.pin_package(want.requirement)
    elif want.sha256 and not fetch:
        pin = UrlPin(url=sources.public(want.url), sha256=want.sha256)
    else:
        pin = project.vault.pin_url(want.url, want.sha256)
    return Pinned(asked=str(want), pin=pin)


def _check_hash(project: Project, recipe: Recipe, source: Pinned | None) -> None:
    if recipe.sha256 and source and isinstance(source.pin, PackagePin):
        found = sources.select_sdist(source.pin)
        if found.sha256 != recipe.sha256:
            raise BadInput(
                f"{found.filename} has sha256 {found.sha256}, not {recipe.sha256}",
                "If you changed the version, change the hash with it.",
            )


def _version_of(project: Project, source: Pinned | None) -> str | None:
    if source and isinstance(source.pin, GitPin):
        return project.vault.describe(source.pin)
    return source.pin.version if source and isinstance(source.pin, PackagePin) else None


def _public_version(version: str) -> str:
    from packaging.version import InvalidVersion, Version

    try:
        return Version(version).public
    except InvalidVersion:
        raise BadInput(f"its version, {version!r}, is not valid", "Set `version`.") from None


def _survey(
    project: Project,
    name: str,
    pinned: Pinned | None,
    version: str,
    needed: Mapping[str, Component],
) -> Facts:
    recipe = project.profile.components[name]
    source = source_of(recipe, pinned, project.cpu, SPARK[1])
    project.home.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=project.home.work, prefix="survey-") as folder:
        root = Path(folder)
        if source:
            project.patched_tree(name, source, root / "src")
        log = project.home.logs / f"{project.name}-{name}-survey.log"
        files.remove(log)

        def sandbox(wanted: Sequence[str]) -> Sandbox:
            theirs = [line for other in needed.values() for line in other.requires]
            shared = [line for line in theirs if requirements.name_of(line) in SHARED_ABI]
            excluded = [*(other.name for other in needed.values()), *project.profile.base.provides]
            request = Request(
                [*wanted, *recipe.build_requires],
                excluded,
                [re.sub(r"\[.*?\]", "", line) for line in shared],
            )
            python = project.engine.toolchain.python
            pins = _locked_already(project, name, wanted) or resolve(
                project.vault, request, targets=[(project.cpu, python)]
            )
            return environments.sandbox(project, root, log, pins).adding(recipe.env)

        archive = project.vault.file(source) if isinstance(source, PackageFile | UrlPin) else None
        return recipe.survey(
            Survey(root / "src", archive, version, needed, project.profile.cuda, sandbox)
        )


def _locked_already(project: Project, name: str, wanted: Sequence[str]) -> Sequence[PackagePin]:
    """The component's build environment, if it has all that is wanted: that needs no network."""
    lock = file.read_nearest(project.workspace, project.name)
    had = lock.components[name].build_requires if name in lock.components else ()
    same_extras = not project.profile.components[name].build_requires or project.offline
    fits = same_extras and set(map(requirements.checked, wanted)) <= set(had)
    return lock.builds[name].packages if fits and name in lock.builds else ()
