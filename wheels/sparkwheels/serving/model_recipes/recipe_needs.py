"""Adapt a model recipe, which was written for some image and number of nodes, to ours.

Each function appends to `notes` whatever it does differently from the recipe.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from sparkwheels import profile as profiles
from sparkwheels.core.device import GB10
from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.find_mods import Mod
from sparkwheels.serving.model_recipes.model_recipe import ModelRecipe
from sparkwheels.util.errors import BadInput

VLLM_RUNTIMES = ("", "vllm", "vllm-distributed", "vllm-ray", "eugr-vllm")
# Words in the name of an image or a build argument that mean a fork. Its profile has that name.
FORKS = ("mxfp4", "b12x")
MERGED_FORKS = ("b12x",)  # vLLM itself now has their back ends, so the recipe's flags decide.
COMMUNITY_IMAGES = ("vllm-node", "vllm-node-tf5")
# Other images that hold an unmodified vLLM, by the last part of their name.
STOCK_IMAGE = r"(vllm|vllm-openai|(dgx-)?spark-vllm|dgx-vllm-eugr(-nightly)?)(-tf5)?"
# These asked for transformers 5, which every profile has.
OBSOLETE_BUILD_ARGS = ("--tf5", "--pre-tf", "--pre-transformers")


def require_vllm(recipe: ModelRecipe) -> None:
    if recipe.runtime not in VLLM_RUNTIMES:
        raise BadInput(f"it is for the server {recipe.runtime}", "sparkwheels runs only vLLM.")


def choose_profile(
    workspace: Workspace, recipe: ModelRecipe, chosen: str, notes: list[str]
) -> str | None:
    """Return the profile that stands for the recipe's container, or None if any will do."""
    image = re.split(r"[:@]", recipe.container.rpartition("/")[2])[0].lower()
    words = " ".join([recipe.container, *recipe.build_args]).lower()
    fork = next((name for name in FORKS if name in words), None)
    notes += [
        f"the recipe's build_args {argument} is not acted on"
        for argument in recipe.build_args
        if argument not in OBSOLETE_BUILD_ARGS and not (fork and fork in argument)
    ]
    if not fork and (not image or image in COMMUNITY_IMAGES):
        return chosen or None
    if not fork and re.fullmatch(STOCK_IMAGE, image):
        notes.append(f"our own build of vLLM takes the place of {recipe.container}")
        return chosen or None

    needs = f"the {fork} fork of vLLM" if fork else f"the image {recipe.container}"
    matching = _profile_for(workspace, fork or image, recipe)
    if fork in MERGED_FORKS and not matching:
        notes.append(f"our own build of vLLM, which has {fork}'s back ends, replaces that fork")
        return chosen or None
    if chosen and chosen != matching:
        notes.append(f"the recipe is for {needs}, and profile {chosen} takes its place")
    elif not matching:
        container = f" (container {recipe.container})" if fork and recipe.container else ""
        raise BadInput(
            f"it needs {needs}{container}, for which there is no profile",
            "If a profile of yours can stand in for it, name that with --profile.",
        )
    return chosen or matching


def _profile_for(workspace: Workspace, name: str, recipe: ModelRecipe) -> str | None:
    """Find a profile of the user's that has this name, or that tags its image as the recipe's."""
    names = workspace.profiles()
    if name in names:
        return name
    for candidate in names:
        try:
            tag = profiles.load(workspace, candidate).image.tag
        except BadInput:  # A broken profile is reported when it is used.
            continue
        if tag and tag.removesuffix(":latest") == recipe.container.removesuffix(":latest"):
            return candidate
    return None


def without_ray(recipe: ModelRecipe, words: list[str], notes: list[str]) -> list[str]:
    """Remove the recipe's choice of Ray, as the community's launcher does by default."""
    flags = [flag for flag in vllm_flags.BACKENDS if vllm_flags.value_of(words, flag) == "ray"]
    if flags or recipe.runtime == "vllm-ray":
        notes.append("the recipe's choice of Ray is left out: vLLM does not need it")
    return vllm_flags.without(words, *flags)


def with_stock_memory_limit(words: list[str], mods: Sequence[Mod], notes: list[str]) -> list[str]:
    """Turn a memory limit in GiB into vLLM's own flag, unless one of the mods adds that flag."""
    gibibytes = vllm_flags.value_of(words, vllm_flags.MEMORY_GIB) or ""
    if not re.fullmatch(r"\d{1,3}(\.\d+)?", gibibytes):
        return words
    if any(mod.mentions(vllm_flags.MEMORY_GIB) for mod in mods):
        return words
    share = f"{float(gibibytes) * (1 << 30) / GB10.memory:.3f}"
    notes.append(f"without its mod, {vllm_flags.MEMORY_GIB} becomes a share of {share}")
    return [*vllm_flags.without(words, vllm_flags.MEMORY_GIB), vllm_flags.MEMORY_SHARE, share]


def for_one_node(recipe: ModelRecipe, notes: list[str]) -> ModelRecipe:
    """Set `tensor_parallel` to 1, as the community's launcher does, if the recipe allows it."""
    size = recipe.defaults.get("tensor_parallel", "1")
    if size == "1" or recipe.min_nodes > 1:
        return recipe
    notes.append(f"on one node, the recipe's tensor_parallel of {size} becomes 1")
    return replace(recipe, defaults=recipe.defaults | {"tensor_parallel": "1"})


def count_nodes(
    recipe: ModelRecipe,
    words: list[str],
    available: int | None,
    user_sets_size: bool,
    notes: list[str],
) -> tuple[int, list[str]]:
    """Return how many nodes to use, at one GPU each, and the flags with a matching size."""
    if recipe.max_nodes == 1 and (available or 1) > 1:
        raise BadInput("it runs on one node only", "Name one host, or leave out --hosts.")

    leaves_size_open = not vllm_flags.has_flag(words, *vllm_flags.SIZES)
    if leaves_size_open and (recipe.min_nodes > 1 or not recipe.command):
        size = available or recipe.min_nodes
        size = min(size, recipe.max_nodes or size)
        words = [*words, vllm_flags.TENSOR_SIZE, str(size)] if size > 1 else words
    count = vllm_flags.gpus_needed(words)
    if available == 1 and count > 1 and user_sets_size and recipe.min_nodes == 1:
        notes.append(f"this needs {count} GPUs in one host, and a Spark has one")
        return 1, words
    needed = max(count, recipe.min_nodes)
    if available and needed > available:
        hint = "Name them with --hosts a,b, or --hosts all."
        raise BadInput(f"it needs {needed} nodes, and has {available}", hint)
    if not recipe.min_nodes <= count <= (recipe.max_nodes or count):
        limit = f"at least {recipe.min_nodes}" if count < recipe.min_nodes else recipe.max_nodes
        raise BadInput(f"its parallel sizes use {count} nodes, and it is for {limit}")
    if available and count < available:
        notes.append(f"it uses only the first {count} of the {available} hosts")
    if count > 1:
        vllm_flags.check_can_span_nodes(words)
    return count, words
