"""Find a source's version: from the profile, the index, the tags, or the source itself."""

from contextlib import suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from sparkwheels.core.pins import GitPin, LockedComponent, PackagePin, Pinned
from sparkwheels.recipes.base import Recipe
from sparkwheels.recipes.pep517 import sdist_metadata
from sparkwheels.sources import Vault, describe
from sparkwheels.sources.repositories import release_version
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Unreachable

UNKNOWN_VERSION = "0.0.0"


def known_version(
    vault: Vault, recipe: Recipe, source: Pinned | None, old: LockedComponent | None
) -> str | None:
    """Return the source's version, if it can be told without reading the tree."""
    if known := recipe.version or version_of(vault, recipe, source):
        return known
    return old.version if old and source and old.source == source else None


def guess_version(recipe: Recipe, name: str, old: LockedComponent | None, tree: Path) -> str:
    """Return the version to use if neither the pin nor the project states one."""
    if stated := sdist_metadata(tree)["Version"]:
        return public_version(stated)
    guess = old.version if old else UNKNOWN_VERSION
    if recipe.version_from_tags:
        console.warn(
            f"{name}: no tag tells this source's version, so it is labelled {guess}. "
            "Push upstream's tags to the repository, or set `version`."
        )
    return guess


def public_version(version: str) -> str:
    try:
        return Version(version).public
    except InvalidVersion:
        raise BadInput(f"its version, {version!r}, is not valid", "Set `version`.") from None


def version_of(vault: Vault, recipe: Recipe, source: Pinned | None) -> str | None:
    """Return the version that the index or the tags give the source, if they give one."""
    if recipe.path:
        return describe.version_of_checkout(Path(recipe.path))
    if source and isinstance(source.pin, GitPin):
        return _version_of_commit(vault, source.pin)
    return source.pin.version if source and isinstance(source.pin, PackagePin) else None


def _version_of_commit(vault: Vault, pin: GitPin) -> str | None:
    noted = vault.commits.version(pin.commit)
    if noted and not Version(noted).is_devrelease:  # A tag is on this very commit.
        return release_version(pin.ref) or noted
    with suppress(Unreachable):  # A commit in the vault is built even if its repository is gone.
        vault.commits.note_version(pin.commit, describe.version_of_commit(vault.repositories, pin))
    # A branch such as release/3.2 may name a later version than any tag in its history.
    found = filter(None, [vault.commits.version(pin.commit), release_version(pin.ref)])
    return max(found, key=Version, default=None)
