"""The tables and JSON of the tasks that list and download models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sparkwheels.cli.command import Outcome
from sparkwheels.serving.model_recipes.origin import read_recipe
from sparkwheels.serving.model_recipes.resolve import resolve_model
from sparkwheels.util import console
from sparkwheels.util.errors import Failure

if TYPE_CHECKING:
    from sparkwheels.profile.workspace import Workspace
    from sparkwheels.serving.downloads.distribute import Distributed
    from sparkwheels.serving.model_recipes.recipe_collections import Collection


def downloaded(models: "Sequence[Distributed]") -> Outcome:
    data, text = [], []
    for model in models:
        hosts = [{"host": host, "bytes_sent": count} for host, count in model.sent.items()]
        sizes = {"size": model.size, "bytes_downloaded": model.downloaded}
        revision = {"commit": model.commit, "edited": model.edited}
        data.append({"model": model.model, **revision, **sizes, "hosts": hosts})
        text.append(f"{model.model} is {model.state}: {console.size(model.size)}")
        text.append(f"  downloaded now: {console.size(model.downloaded)}")
        text += [f"  sent to {host}: {console.size(count)}" for host, count in model.sent.items()]
    return Outcome({"models": data}, [*text])


def recipe_list(workspace: "Workspace", collections: "Sequence[Collection]") -> Outcome:
    """List every recipe with the fewest nodes that it takes, or with why it cannot be served."""
    recipes = []
    for collection in collections:
        for name, path in collection.recipes().items():
            entry: dict[str, object] = {"name": name, "collection": collection.name}
            entry |= dict.fromkeys(("model", "description", "nodes", "problem"))
            try:
                recipe = read_recipe(path)
                entry |= {"model": recipe.model, "description": recipe.description}
                entry["nodes"] = resolve_model(workspace, str(path)).nodes
            except Failure as failure:
                entry["problem"] = failure.message.removeprefix(f"{path.resolve()}: ")
            recipes.append(entry)
    rows = [
        (r["name"], r["collection"], r["nodes"] or "-", r["problem"] or r["description"] or "")
        for r in recipes
    ]
    sources = [{"name": c.name, "path": c.root, "commit": c.commit} for c in collections]
    return Outcome(
        {"recipes": recipes, "collections": sources},
        [console.table(("recipe", "collection", "nodes", "description"), rows)],
    )
