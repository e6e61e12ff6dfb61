"""Work out what MODEL stands for: a model, vLLM's flags and variables, and a number of nodes.

This needs no release, image, GPU or weights, and contacts no node.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from sparkwheels.image.naming import WORKSPACE_DIR
from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes import recipe_needs
from sparkwheels.serving.model_recipes.model_recipe import (
    SUFFIXES,
    ModelRecipe,
    parse_recipe,
    setting_name,
)
from sparkwheels.serving.model_recipes.recipe_collections import find_recipe, open_collections
from sparkwheels.serving.model_recipes.recipe_command import SIZE_SETTINGS, render_command
from sparkwheels.sources import Vault, redact_url
from sparkwheels.util import files, paths
from sparkwheels.util.errors import BadInput, about, suggest

HUB_ID = r"\w[\w.-]*/\w[\w.-]*"


@dataclass(frozen=True)
class Mod:
    name: str  # As the recipe wrote it.
    folder: Path | None  # None if it was not found.


@dataclass(frozen=True)
class ModelSpec:
    """All that is needed to check, download or serve one model."""

    name: str  # The recipe's, or the last part of the model's.
    model: str  # A Hub id, or a directory's absolute path.
    flags: tuple[str, ...]  # The words after `vllm serve MODEL`, without those for one node.
    env: dict[str, str]
    nodes: int
    profile: str | None  # The profile that was chosen or that the recipe needs. None: any.
    mods: tuple[Mod, ...]
    notes: tuple[str, ...]  # What was changed or left unused. The user must be told.

    @property
    def directory(self) -> Path | None:
        return Path(self.model) if self.model.startswith("/") else None

    @property
    def revision(self) -> str | None:
        return vllm_flags.value_of(self.flags, "--revision")

    @property
    def command(self) -> list[str]:
        return ["vllm", "serve", self.model, *self.flags]


@dataclass(frozen=True)
class _Found:
    recipe: ModelRecipe
    label: str  # For messages.
    roots: tuple[Path, ...] = ()  # Where the paths in it may start from, nearest first.


def resolve_model(
    workspace: Workspace,
    model: str,
    *,
    settings: Sequence[str] = (),
    flags: Sequence[str] = (),
    mods: Sequence[str] = (),
    nodes: int | None = None,
    profile: str = "",
    image: str = "",
) -> ModelSpec:
    """Resolve a model recipe (a name, file or URL), a Hub id or a directory.

    `settings` are KEY=VALUE, and `flags` and `mods` follow the recipe's own. `nodes` is how many
    there are; without it, a recipe gets one if it can run on one, and else as many as it is written
    for. A `profile` or an `image` that the user chose takes the place of the recipe's container.
    """
    overrides = _parse_settings(settings)
    found = _find(workspace, model.strip())
    recipe = found.recipe
    notes = [f"the recipe's `{key}` is not acted on" for key in recipe.unused_fields]
    with about(found.label):
        recipe_needs.require_vllm(recipe)
        needed = None if image else recipe_needs.choose_profile(workspace, recipe, profile, notes)
        user_sets_size = _sets_size(overrides, flags)
        is_alone = nodes == 1 or (nodes is None and not user_sets_size)
        if is_alone and "tensor_parallel" not in overrides:
            recipe = recipe_needs.for_one_node(recipe, notes)
        command = render_command(recipe, overrides, {"WORKSPACE_DIR": WORKSPACE_DIR})
        notes += [f"the command does not use the default {key}" for key in command.unused_defaults]
        served, words = _take_model(command.words, recipe)
        words = [*recipe_needs.without_ray(recipe, words, notes), *flags]
        if recipe.revision and not vllm_flags.has_flag(words, "--revision"):
            words += ["--revision", recipe.revision]
        count, words = recipe_needs.count_nodes(recipe, words, nodes, user_sets_size, notes)
        words, memory_note = vllm_flags.limit_memory(words)
        vllm_flags.whole_number(words, "--port", vllm_flags.DEFAULT_PORT)
        all_mods = [_find_mod(workspace, name, found.roots) for name in recipe.mods]
        location = _locate_model(served, found.roots)
    all_mods += [_users_mod(workspace, name) for name in mods]
    notes += [memory_note] if memory_note else []
    return ModelSpec(
        recipe.name,
        location,
        tuple(words),
        command.env,
        count,
        needed,
        tuple(all_mods),
        tuple(notes),
    )


def read_recipe(path: Path) -> ModelRecipe:
    text = files.read_text(path)
    with about(str(path)):
        return parse_recipe(text, path.stem)


def _parse_settings(settings: Sequence[str]) -> dict[str, str]:
    overrides = {}
    for text in settings:
        key, equals, value = text.partition("=")
        if not equals or not re.fullmatch(r"[a-z_][\w.]*", setting_name(key)):
            raise BadInput(f"--set {text!r} is not KEY=VALUE", "Write it like --set port=8001.")
        overrides[setting_name(key)] = value
    return overrides


def _sets_size(overrides: dict[str, str], flags: Sequence[str]) -> bool:
    in_settings = any(key in SIZE_SETTINGS for key in overrides)
    return in_settings or vllm_flags.has_flag(flags, *vllm_flags.SIZES)


def _find(workspace: Workspace, model: str) -> _Found:
    if not model:
        raise BadInput("no model was named", "`sparkwheels models.list` shows the model recipes.")
    if re.match(r"https?://", model, re.IGNORECASE):
        return _fetch(workspace, model)
    path = Path(model).expanduser()
    if path.is_file():
        path = path.resolve()
        # Recipes lie in recipes/, or in a folder of that, and name mods from the root.
        return _Found(read_recipe(path), str(path), tuple(path.parents[:3]))
    if path.is_dir():
        return _bare_model(str(path.resolve()))
    has_suffix = path.suffix.lower() in SUFFIXES
    collections = open_collections(workspace)
    if match := find_recipe(model.removesuffix(path.suffix) if has_suffix else model, collections):
        collection, path = match
        return _Found(read_recipe(path), str(path), (path.parent, collection.root))
    if has_suffix or model.startswith(("/", ".", "~")):
        raise BadInput(f"there is no file or directory {model}", "Check the path.")
    if re.fullmatch(HUB_ID, model):
        return _bare_model(model)
    names = [name for collection in collections for name in collection.recipes()]
    hint = f"{suggest(model, names)} A model on the Hub is written ORGANISATION/NAME."
    raise BadInput(f"there is no model recipe {model!r}", hint)


def _bare_model(model: str) -> _Found:
    return _Found(ModelRecipe(PurePosixPath(model).name, model=model), model)


def _fetch(workspace: Workspace, url: str) -> _Found:
    if page := re.fullmatch(rf"https://(?:huggingface|hf)\.co/({HUB_ID})/?", url):
        return _bare_model(page[1])
    # The address of a file's page on GitHub or GitLab is the one that people copy.
    url = re.sub(r"^(https://github\.com/[^/]+/[^/]+|https://.+/-)/blob/", r"\1/raw/", url)
    label = redact_url(url)
    with about(label):
        answer = Vault(workspace.home, credentials=[url]).web.get(label, "text/plain, */*")
        name = PurePosixPath(unquote(urlsplit(url).path)).stem
        return _Found(parse_recipe(files.decode(answer.content, "replace"), name), label)


def _take_model(words: list[str], recipe: ModelRecipe) -> tuple[str, list[str]]:
    """Separate the model from the flags. The command has the last word on which it is."""
    if words and not words[0].startswith("-"):
        return words[0], words[1:]
    if model := vllm_flags.value_of(words, "--model"):
        return model, vllm_flags.without(words, "--model")
    return recipe.model, [word for word in words if word != recipe.model]


def _locate_model(model: str, roots: Sequence[Path]) -> str:
    if model.startswith(("/", ".", "~")):
        folders = [root / Path(model).expanduser() for root in (*roots, Path.cwd())]
        return str(next((path for path in folders if path.is_dir()), folders[0]).resolve())
    if not re.fullmatch(rf"({HUB_ID}|\w[\w.-]*)(:[\w.-]+)?", model):
        raise BadInput(f"{model!r} is neither a Hub id nor a directory", "Correct `model`.")
    return model


def _find_mod(workspace: Workspace, name: str, roots: Sequence[Path]) -> Mod:
    """Look for a mod beside the recipe, and then in every collection."""
    relative = re.sub(r"^@[^/]+/", "", name.replace("\\", "/"))
    if paths.escapes(relative):
        raise BadInput(f"mod {name} lies outside the recipe's folder", "Name it like mods/NAME.")

    def search(places: Sequence[Path]) -> Path | None:
        folders = [root / prefix / relative for root in places for prefix in ("", "mods")]
        return next((folder for folder in folders if (folder / "run.sh").is_file()), None)

    folder = search(roots) or search([each.root for each in open_collections(workspace)])
    return Mod(name, folder)


def _users_mod(workspace: Workspace, name: str) -> Mod:
    folder = Path(name).expanduser()
    if (folder / "run.sh").is_file():
        return Mod(name, folder.resolve())
    if paths.escapes(name) or not (mod := _find_mod(workspace, name, ())).folder:
        raise BadInput(f"--mod {name}: there is no such folder with a run.sh", "Check the path.")
    return mod
