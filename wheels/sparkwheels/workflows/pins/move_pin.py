"""Point one component of a profile at another ref or version."""

import re
from pathlib import Path

from packaging.version import InvalidVersion, Version

from sparkwheels import sources
from sparkwheels.core import requirements
from sparkwheels.recipes.base import Recipe
from sparkwheels.recipes.specs import GitSpec, IndexSpec, PackageSpec, UrlSpec
from sparkwheels.sources.repositories import release_version
from sparkwheels.util.errors import BadInput, about
from sparkwheels.workflows.pins.edit_profile import ProfileEdit
from sparkwheels.workflows.project import Project

LATEST = "latest"


def choose(project: Project, component: str) -> str:
    """Return the named component, or else the only one that has a source."""
    if component:
        return project.component(component)
    names = [name for name, recipe in project.profile.components.items() if recipe.sources]
    if len(names) != 1:
        hint = f"Add --component, with one of: {', '.join(names)}."
        raise BadInput(f"{project.file} has several components", hint)
    return names[0]


def position(recipe: Recipe) -> str:
    """Return the ref or the exact version that a component names, or "" if it names neither."""
    return recipe.ref if recipe.git else (recipe.sdist or recipe.wheel).partition("==")[2]


def point(edit: ProfileEdit, name: str, to: str) -> ProfileEdit:
    """Return the edit with the component's source moved to a ref, a version or a URL."""
    recipe = edit.project.profile.components[name]
    spec, to = recipe.source_spec(), to.strip()
    settings: dict[str, str | None]
    with about(name):
        if isinstance(spec, GitSpec):
            ref = _ref(edit.project, spec, to)
            settings, version = {"ref": ref}, release_version(ref)
        elif recipe.wheel and to.partition("#")[0].endswith(".whl"):
            wheel = to if "://" in to else str(Path(to).expanduser().resolve())
            settings, version = {"wheel": wheel, "index": None, "sha256": None}, None
        elif isinstance(spec, IndexSpec):
            settings, version = _on_index(spec, to), None
        elif isinstance(spec, PackageSpec):
            settings, version = _release(edit.project, name, spec, to)
        elif isinstance(spec, UrlSpec) and recipe.sdist and re.match(r"\w+://", to):
            digest = recipe.sha256 and edit.project.vault.pin_url(to).sha256
            settings, version = {"sdist": to, "sha256": digest}, None
        elif spec:
            raise BadInput("its source is a URL", "Give --to the new file's URL.")
        else:
            raise BadInput("it has no pinned source to move", "Move the component that it needs.")
    if recipe.version and version:
        settings["version"] = version
    return edit.set(name, settings)


def _ref(project: Project, spec: GitSpec, to: str) -> str:
    """Return a ref as it is, or a version's tag, however the repository spells its tags."""
    if to.lower() != LATEST and not re.fullmatch(r"[vV]?\d+(\.\w+)+", to):
        return to
    url = project.vault.access.learn(spec.url)
    if {f"refs/heads/{to}", f"refs/tags/{to}"} & set(project.vault.repositories.refs(url)):
        return to
    tags = project.vault.repositories.releases(url)
    if to.lower() == LATEST:
        stable = [version for version in tags if not version.is_prerelease]
        if not stable:
            raise BadInput(f"{url} has no release tag", "Give --to a branch or a commit.")
        return tags[max(stable)]
    version = release_version(to)
    return tags.get(Version(version), to) if version else to


def _on_index(spec: IndexSpec, to: str) -> dict[str, str | None]:
    """Return the settings for the newest wheel, for one version, or for another index's newest."""
    name = requirements.name_of(spec.requirement)
    if "://" in to:
        return {"wheel": name, "index": to}
    try:
        exact = "" if to.lower() == LATEST else f"=={Version(to)}"
    except InvalidVersion:
        hint = 'Give a version, "latest", or the URL of another index, such as one commit\'s.'
        raise BadInput(f"it comes from an index, and {to!r} is not a version", hint) from None
    return {"wheel": name + exact, "index": spec.index}


def _release(
    project: Project, name: str, spec: PackageSpec, to: str
) -> tuple[dict[str, str | None], str]:
    """Return the settings for another version on the package index, and that version."""
    recipe = project.profile.components[name]
    package = re.split(r"[^\w.-]", spec.requirement)[0]
    try:
        exact = "" if to.lower() == LATEST else f"=={Version(to.lstrip('='))}"
    except InvalidVersion:
        raise BadInput(
            f"it comes from a package index, and {sources.redact_url(to)!r} is not a version",
            "To build a branch or a commit, give it `git` and `ref` in the profile.",
        ) from None
    pin = project.vault.pin_package(package + exact)
    if recipe.wheel:
        return {"wheel": f"{package}=={pin.version}"}, pin.version
    digest = recipe.sha256 and sources.select_sdist(pin).sha256
    return {"sdist": f"{package}=={pin.version}", "sha256": digest}, pin.version
