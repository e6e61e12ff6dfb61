"""Work out what MODEL stands for: a model, vLLM's flags and variables, and a number of nodes.

This needs no release, image, GPU or weights, and contacts no node.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkwheels.deploy.containers.launch import MODELS
from sparkwheels.image.naming import WORKSPACE_DIR
from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes import find_mods, model_sources, permissions, recipe_needs
from sparkwheels.serving.model_recipes.find_mods import Mod
from sparkwheels.serving.model_recipes.model_recipe import ModelRecipe, setting_name
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.serving.model_recipes.origin import find_model
from sparkwheels.serving.model_recipes.recipe_command import SIZE_SETTINGS, as_flag, render_command
from sparkwheels.serving.model_recipes.volumes import Volume, recipe_volumes, users_volumes
from sparkwheels.util.errors import BadInput, about

# What a command may use besides its own `env`. This machine's variables are never read.
CONTAINER_VARIABLES = {"WORKSPACE_DIR": WORKSPACE_DIR, "HF_HOME": MODELS}


@dataclass(frozen=True)
class ModelSpec:
    """All that is needed to check, download or serve one model."""

    name: str  # The recipe's name, or the last part of the model's.
    sources: tuple[ModelSource, ...]  # The model, and then any draft, tokenizer and adapters.
    flags: tuple[str, ...]  # The words after `vllm serve MODEL` that all nodes share.
    env: dict[str, str]
    nodes: int
    profile: str | None  # The profile that was chosen or that the recipe needs. None: any.
    mods: tuple[Mod, ...]
    volumes: tuple[Volume, ...]  # The recipe's.
    notes: tuple[str, ...]  # What was changed or left unused. The user must be told.

    @property
    def model(self) -> str:
        """A Hub id, or the absolute path that the model has in its container."""
        return self.sources[0].name

    @property
    def directory(self) -> Path | None:
        return self.sources[0].directory

    @property
    def command(self) -> list[str]:
        return ["vllm", "serve", self.model, *self.flags]


def resolve_model(
    workspace: Workspace,
    model: str,
    *,
    settings: Sequence[str] = (),
    flags: Sequence[str] = (),
    mods: Sequence[str] = (),
    skip_mods: Sequence[str] = (),
    volumes: Sequence[str] = (),
    trust: bool = False,
    nodes: int | None = None,
    profile: str = "",
    image: str = "",
) -> ModelSpec:
    """Resolve a model recipe (a name, file or URL), a Hub id or a directory.

    `settings` are KEY=VALUE, and `flags` and `mods` follow the recipe's own. `volumes` are the
    user's, in which the model may lie. With `trust`, a recipe from a URL may run code.

    `nodes` is how many are available. By default, a recipe gets one if it can run on one, and
    otherwise as many as it is written for. A `profile` or an `image` replaces its container.
    """
    overrides = _parse_settings(settings)
    set_flags = [word for key, value in overrides.items() for word in as_flag(key, value)]
    recipe, origin = find_model(workspace, model.strip())
    notes = [f"the recipe's `{key:.80}` is not acted on" for key in recipe.unused_fields]
    with about(origin.label):
        recipe_needs.require_vllm(recipe)
        needed = None if image else recipe_needs.choose_profile(workspace, recipe, profile, notes)
        user_sets_size = _sets_size(overrides, flags)
        is_alone = nodes == 1 or (nodes is None and not user_sets_size)
        if is_alone and "tensor_parallel" not in overrides:
            recipe = recipe_needs.for_one_node(recipe, notes)
        command = render_command(recipe, overrides, CONTAINER_VARIABLES)
        if unused := ", ".join(command.unused_defaults):
            notes.append(f"the command does not use the default {unused:.300}")

        served, words = _take_model(command.words, recipe)
        if served != origin.label:  # A directory that the user gave is served as it is.
            served, words = model_sources.use_our_cache(served, words)
        words = recipe_needs.without_ray(recipe, words, notes)
        words = permissions.drop_reserved_flags(words, overrides, origin.is_users_own, notes)
        env = permissions.drop_reserved_variables(command.env, origin.is_users_own, notes)
        kept_mods = find_mods.without_skipped([*recipe.mods, *mods], skip_mods)
        mod_names = [name for name in recipe.mods if name in kept_mods]
        code = permissions.code_in(words, env, mod_names, set_flags)

        words += flags
        if recipe.revision and not vllm_flags.has_flag(words, "--revision"):
            words += ["--revision", recipe.revision]
        mounts = recipe_volumes(recipe.volumes, origin, notes)
        by_user = [source.name for source in model_sources.named_by_flags([*set_flags, *flags])]
        sources, words = model_sources.locate_sources(
            served,
            words,
            origin,
            [*users_volumes(volumes), *mounts],
            [*by_user, *overrides.values()],
        )
        if code and origin.is_url and not trust:
            raise BadInput(
                f"it runs code in its container, through {', '.join(code):.300}",
                "Read the recipe. If you trust it and its model, add --trust.",
            )
        count, words = recipe_needs.count_nodes(recipe, words, nodes, user_sets_size, notes)
        vllm_flags.port(words)  # Refuses a bad one here, where the error names the recipe.
        all_mods = [find_mods.recipe_mod(workspace, name, origin) for name in mod_names]
    all_mods += [find_mods.users_mod(workspace, name) for name in mods if name in kept_mods]
    if skip_mods:
        words = recipe_needs.with_stock_memory_limit(words, all_mods, notes)
    words, memory_note = vllm_flags.limit_memory(words)
    notes += [memory_note] if memory_note else []
    return ModelSpec(
        name=recipe.name,
        sources=tuple(sources),
        flags=tuple(words),
        env=env,
        nodes=count,
        profile=needed,
        mods=tuple(all_mods),
        volumes=tuple(mounts),
        notes=tuple(dict.fromkeys(notes)),
    )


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


def _take_model(words: list[str], recipe: ModelRecipe) -> tuple[str, list[str]]:
    """Separate the model from the flags. The command's model wins over the `model` field."""
    if words and not words[0].startswith("-"):
        return words[0], words[1:]
    if model := vllm_flags.value_of(words, "--model"):
        return model, vllm_flags.without(words, "--model")
    return recipe.model, [word for word in words if word != recipe.model]
