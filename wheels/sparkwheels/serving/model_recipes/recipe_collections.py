"""Find model recipes and mods by name, in the collections that `models.toml` names.

A collection is a folder or a git repository. A repository is pinned to a commit in `models.lock`
when it is first used, and stays there until it is updated.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError, model_validator

from sparkwheels.core.home import Home
from sparkwheels.core.pins import GitPin
from sparkwheels.profile.user_files import Format, read_settings
from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving.model_recipes.model_recipe import SUFFIXES
from sparkwheels.sources import Vault, redact_url
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, about
from sparkwheels.util.frozen import Frozen

SETTINGS_FILE = "models.toml"
LOCK_FILE = "models.lock"
SHIPPED = Path(__file__).parent


class CollectionSource(Frozen):
    path: str = ""
    git: str = ""
    ref: str = "HEAD"

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.path) == bool(self.git):
            raise ValueError("give either path or git")
        return self


class CollectionSettings(Frozen):
    format: Format = 1
    collections: dict[str, CollectionSource] = {}


class LockedCollection(Frozen):
    asked: str  # The URL and ref, so that a change to either is noticed.
    pin: GitPin


class CollectionLock(Frozen):
    format: Literal[1] = 1
    collections: dict[str, LockedCollection] = {}


@dataclass(frozen=True)
class Collection:
    name: str
    root: Path
    commit: str | None = None

    def recipes(self) -> dict[str, Path]:
        """Return each recipe's file by its name: its path under `recipes/`, without the suffix."""
        folder = self.root / "recipes" if (self.root / "recipes").is_dir() else self.root
        found = {}
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder).with_suffix("").as_posix()
            is_hidden = any(part.startswith(".") for part in name.split("/"))
            if is_hidden or name.startswith("mods/") or path.suffix.lower() not in SUFFIXES:
                continue
            # In someone else's repository, a link could lead to any file of the user's.
            if not self.commit or Path(os.path.realpath(path)).is_relative_to(self.root):
                found[name] = path
        return found


def open_collections(workspace: Workspace, *, update: bool = False) -> list[Collection]:
    """Return the collections in the order in which they are searched.

    With `update`, move each git repository to the newest commit of its ref.
    """
    here = workspace.root or Path.cwd()
    collections = [Collection("workspace", here)] if (here / "recipes").is_dir() else []
    hint = 'Write it like: [collections.NAME], and under that path = "FOLDER" or git = "URL".'
    settings = read_settings(here / SETTINGS_FILE, CollectionSettings, hint)
    for name, source in settings.collections.items():
        with about(f"{here / SETTINGS_FILE}: collection {name}"):
            if source.git:
                collections.append(_check_out(workspace, here / LOCK_FILE, name, source, update))
                continue
            folder = here / Path(source.path).expanduser()
            if not folder.is_dir():
                raise BadInput(f"there is no folder {folder}", "Correct its path.")
            collections.append(Collection(name, folder))
    return [*collections, Collection("sparkwheels", SHIPPED)]


def find_recipe(name: str, collections: list[Collection]) -> tuple[Collection, Path] | None:
    """Find a recipe as NAME, FOLDER/NAME or @COLLECTION/NAME, in any letter case."""
    wanted = name.lower()
    for collection in collections:
        recipes = {key.lower(): path for key, path in collection.recipes().items()}
        key = wanted.removeprefix(f"@{collection.name.lower()}/")
        matches = [key] if key in recipes else [k for k in recipes if k.endswith(f"/{key}")]
        if len(matches) > 1:
            message = f"collection {collection.name} has several recipes called {name}"
            raise BadInput(message, f"Choose from: {', '.join(matches)}.")
        if matches:
            return collection, recipes[matches[0]]
    return None


def checkout_holding(home: Home, path: Path) -> Path | None:
    """Return the checkout of a git collection in which `path` lies, without following links."""
    checkouts = _checkouts(home)
    return next((folder for folder in (path, *path.parents) if folder.parent == checkouts), None)


def _checkouts(home: Home) -> Path:
    return (home.cache / "collections").resolve()


def _read_lock(path: Path) -> CollectionLock:
    if not path.exists():
        return CollectionLock()
    try:
        return CollectionLock.model_validate_json(files.read_text(path))
    except ValidationError:
        hint = "Restore it, or delete it to pin every collection anew."
        raise BadInput(f"{path} is damaged, or is from a newer sparkwheels", hint) from None


def _check_out(
    workspace: Workspace, lock_path: Path, name: str, source: CollectionSource, update: bool
) -> Collection:
    vault = Vault(workspace.home, credentials=[source.git])
    asked = f"{redact_url(source.git)} {source.ref}"
    with workspace.home.exclusive("collections", "fetching model recipes"):
        locked = dict(_read_lock(lock_path).collections)
        if update or name not in locked or locked[name].asked != asked:
            pin = vault.pin_git(source.git, source.ref, only_submodules=())
            locked[name] = LockedCollection(asked=asked, pin=pin)
            text = json.dumps(CollectionLock(collections=locked).model_dump(), indent=2)
            files.save(lock_path, text + "\n")
        pin = locked[name].pin
        tree = _checkouts(workspace.home) / pin.commit
        if not tree.exists():
            vault.lay_out(pin, tree)
    return Collection(name, tree, pin.commit)
