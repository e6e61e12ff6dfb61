"""Find the folders of the mods that a recipe and the user name."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving.model_recipes.origin import RecipeOrigin, require_inside
from sparkwheels.serving.model_recipes.recipe_collections import checkout_holding, open_collections
from sparkwheels.util import paths
from sparkwheels.util.errors import BadInput, suggest


@dataclass(frozen=True)
class Mod:
    name: str  # As the recipe wrote it.
    folder: Path | None  # None if it was not found.

    def mentions(self, text: str) -> bool:
        """Say whether any of the mod's files holds this text. One that was not found may."""
        if not self.folder:
            return True
        files = filter(Path.is_file, self.folder.rglob("*"))
        return any(text.encode() in path.read_bytes() for path in files)


def without_skipped(names: Sequence[str], skipped: Sequence[str]) -> list[str]:
    """Leave out the mods that --skip-mod names, in full or by their last part."""
    kept = list(names)
    for wanted in skipped:
        matches = [
            name
            for name in names
            if PurePosixPath(wanted) == PurePosixPath(name) or wanted == PurePosixPath(name).name
        ]
        if not matches:
            raise BadInput(f"--skip-mod {wanted}: it has no such mod", suggest(wanted, names))
        kept = [name for name in kept if name not in matches]
    return kept


def recipe_mod(workspace: Workspace, name: str, origin: RecipeOrigin) -> Mod:
    """Look for a mod in the recipe's repository, and then in every collection."""
    relative = re.sub(r"^@[^/]+/", "", name.replace("\\", "/"))
    if paths.escapes(relative) or not paths.parts_of(relative):
        raise BadInput(f"mod {name} lies outside the recipe's folder", "Name it like mods/NAME.")
    # Many folders of the user's have a run.sh. Outside a `mods` folder, one counts as a mod only
    # beside the recipe or in its git repository, and never if that is the home directory.
    near = [*origin.roots[:1], *(root for root in origin.roots if (root / ".git").exists())]
    anywhere = [root / relative for root in near if root != Path.home().resolve()]
    folder = _first_mod([*anywhere, *_places(workspace, origin.roots, relative)])
    if not folder:
        roots = [collection.root for collection in open_collections(workspace)]
        folder = _first_mod(_places(workspace, roots, relative))
    if folder and (checkout := checkout_holding(workspace.home, folder)):
        require_inside(checkout, folder, f"mod {name}")
    return Mod(name, folder)


def users_mod(workspace: Workspace, name: str) -> Mod:
    """Find the mod that --mod names: any folder, or a mod of a collection."""
    folder = Path(name).expanduser()
    if (folder / "run.sh").is_file():
        return Mod(name, folder.resolve())
    if not paths.escapes(name):
        mod = recipe_mod(workspace, name, RecipeOrigin(name))
        if mod.folder:
            return mod
    raise BadInput(f"--mod {name}: there is no such folder with a run.sh", "Check the path.")


def _places(workspace: Workspace, roots: Sequence[Path], relative: str) -> list[Path]:
    places = []
    for root in roots:
        if "mods" in paths.parts_of(relative) or checkout_holding(workspace.home, root):
            places.append(root / relative)
        places.append(root / "mods" / relative)
    return places


def _first_mod(folders: Sequence[Path]) -> Path | None:
    return next((folder for folder in folders if os.path.isfile(folder / "run.sh")), None)
