"""Find the recipe that MODEL names, and decide which of the host's files that recipe may name.

The user's own recipe may name any. One from a git collection may name only what is inside that
repository. One from a URL may name none.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving.model_recipes.model_recipe import (
    MAX_CHARACTERS,
    SUFFIXES,
    ModelRecipe,
    parse_recipe,
)
from sparkwheels.serving.model_recipes.recipe_collections import (
    checkout_holding,
    find_recipe,
    open_collections,
)
from sparkwheels.sources import Vault, redact_url
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, about, suggest

HUB_ID = r"\w[\w.-]*/\w[\w.-]*"
MAX_RECIPE_BYTES = 4 * MAX_CHARACTERS  # A character takes at most four bytes.


@dataclass(frozen=True)
class RecipeOrigin:
    """Where a recipe came from."""

    label: str  # For messages.
    roots: tuple[Path, ...] = ()  # The recipe's folder, and then the root of its repository.
    checkout: Path | None = None  # The git collection that holds it.
    is_url: bool = False

    @property
    def is_users_own(self) -> bool:
        return not self.is_url and not self.checkout

    def host_path(self, written: str) -> Path:
        """Return the file or folder that the recipe means, or refuse it."""
        if self.is_url:
            raise BadInput(
                f"it names the path {written}, and a recipe from a URL may name no file of yours",
                "If you mean it to, save the recipe, read it, and serve that file.",
            )
        roots = self.roots if self.checkout else (*self.roots, Path.cwd())
        try:
            candidates = [root / Path(written).expanduser() for root in roots]
            path = next((path for path in candidates if path.exists()), candidates[0]).resolve()
        except (OSError, RuntimeError) as error:  # A loop of links, or the home of no user.
            raise BadInput(f"{written:.200} is no usable path: {error!s:.200}") from None
        if self.checkout:
            require_inside(self.checkout, path, written)
        return path


def require_inside(checkout: Path, path: Path, written: str) -> None:
    """Refuse a path that leaves a git collection, or a folder with a link that does."""
    hint = "A git collection may name only its own files. Copy the recipe to use it as your own."
    if not path.resolve().is_relative_to(checkout):
        raise BadInput(f"{written} lies outside the collection's repository", hint)
    for link in filter(Path.is_symlink, path.rglob("*")):
        if not Path(os.path.realpath(link)).is_relative_to(checkout):
            name = link.relative_to(path)
            raise BadInput(f"{written} has a link, {name}, that leaves the repository", hint)


def read_recipe(path: Path) -> ModelRecipe:
    text = files.read_text(path)
    with about(str(path)):
        return parse_recipe(text, path.stem)


def find_model(workspace: Workspace, model: str) -> tuple[ModelRecipe, RecipeOrigin]:
    """Return the recipe that MODEL names. A Hub id or a directory gets one with no settings."""
    if not model:
        raise BadInput("no model was named", "`sparkwheels models.list` shows the model recipes.")
    if re.match(r"https?://", model, re.IGNORECASE):
        return _from_url(workspace, model)
    path = Path(model).expanduser()
    if path.is_file():
        return _from_file(workspace, path.resolve())
    if path.is_dir():
        return _bare_model(str(path.resolve()))
    has_suffix = path.suffix.lower() in SUFFIXES
    collections = open_collections(workspace)
    if match := find_recipe(model.removesuffix(path.suffix) if has_suffix else model, collections):
        collection, path = match
        return _from_file(workspace, path, [collection.root])
    if has_suffix or model.startswith(("/", ".", "~")):
        raise BadInput(f"there is no file or directory {model}", "Check the path.")
    if re.fullmatch(rf"{HUB_ID}(:[\w.-]+)?", model):
        return _bare_model(model)
    names = [name for collection in collections for name in collection.recipes()]
    hint = f"{suggest(model, names)} A model on the Hub is written ORGANISATION/NAME."
    raise BadInput(f"there is no model recipe {model!r}", hint)


def _bare_model(model: str) -> tuple[ModelRecipe, RecipeOrigin]:
    return ModelRecipe(PurePosixPath(model).name, model=model), RecipeOrigin(model)


def _from_file(
    workspace: Workspace, path: Path, roots: Sequence[Path] = ()
) -> tuple[ModelRecipe, RecipeOrigin]:
    # A recipe lies in its repository's recipes/, or in a folder of that.
    above_recipes = [folder.parent for folder in path.parents if folder.name == "recipes"]
    git_roots = [folder for folder in path.parents[:3] if (folder / ".git").exists()]
    checkout = checkout_holding(workspace.home, path)
    roots = [checkout] if checkout else roots or [*above_recipes[:1], *git_roots[:1]]
    return read_recipe(path), RecipeOrigin(str(path), (path.parent, *roots), checkout)


def _from_url(workspace: Workspace, url: str) -> tuple[ModelRecipe, RecipeOrigin]:
    if page := re.fullmatch(rf"https://(?:huggingface|hf)\.co/({HUB_ID})/?", url):
        return _bare_model(page[1])
    # People copy the address of a file's page on GitHub or GitLab, not that of its text.
    url = re.sub(r"^(https://github\.com/[^/]+/[^/]+|https://.+/-)/blob/", r"\1/raw/", url)
    label = redact_url(url)

    def limit_size(received: int) -> None:
        if received > MAX_RECIPE_BYTES:
            hint = "Give the URL of a recipe's YAML file, or a model's Hub id."
            raise BadInput("it is too large to be a model recipe", hint)

    with about(label), workspace.home.scratch("recipe") as folder:
        Vault(workspace.home, credentials=[url]).web.download(label, folder / "recipe", limit_size)
        text = files.decode((folder / "recipe").read_bytes(), "replace")
        name = PurePosixPath(unquote(urlsplit(url).path)).stem
        return parse_recipe(text, name), RecipeOrigin(label, is_url=True)
