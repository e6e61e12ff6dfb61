"""Merge a profile's settings with those that it inherits."""

from contextlib import suppress
from typing import Any

from sparkwheels import recipes
from sparkwheels.recipes.inheritance import AdjustsInheritance

Table = dict[str, Any]
SOURCES = ("git", "sdist", "wheel", "path")
SOURCE_SETTINGS = (*SOURCES, "ref", "sha256", "submodules", "version", "index")
# Tables whose keys the user chooses, and which are therefore not normalised.
FREE_FORM = ("env", "cmake", "accept", "files", "submodules", "also_drop", "collections")


def normalise(table: Table) -> Table:
    """Return the table with its keys in lower case, and `_` for `-` in the names of settings."""
    result: Table = {}
    for given, value in table.items():
        key = given.lower().replace("-", "_")
        if key in result:
            raise ValueError(f"{key} is set twice")
        if key == "components" and isinstance(value, dict):
            named = {
                n.lower(): normalise(c) if isinstance(c, dict) else c for n, c in value.items()
            }
            if len(named) < len(value):
                raise ValueError("two components differ only in the letter case of their names")
            value = named
        elif isinstance(value, dict) and key not in FREE_FORM:
            value = normalise(value)
        elif isinstance(value, list):
            value = [normalise(item) if isinstance(item, dict) else item for item in value]
        result[key] = value
    return result


def inherit(parent: Table, child: Table) -> Table:
    """Return a child profile's settings, laid over its parent's."""
    inherited, own = parent.get("components"), child.get("components")
    if isinstance(inherited, dict) and isinstance(own, dict):
        components = dict(inherited)
        for name in inherited.keys() & own.keys():
            if isinstance(inherited[name], dict) and isinstance(own[name], dict):
                with suppress(ValueError):  # An unknown recipe is reported with the other errors.
                    components[name] = _passed_on(inherited[name], own[name])
        parent = parent | {"components": components}
    return merge(parent, child)


def _passed_on(parent: Table, child: Table) -> Table:
    """Return the settings that a component inherits, which its recipe may adjust."""
    recipe = recipes.find(recipes.name_in(parent))
    return recipe.passed_on(parent, child) if issubclass(recipe, AdjustsInheritance) else parent


def merge(parent: Table, child: Table) -> Table:
    """Merge tables and join lists. A child's new source replaces every setting of the old one."""
    if any(isinstance(child.get(key), str) for key in SOURCES):
        parent = {key: value for key, value in parent.items() if key not in SOURCE_SETTINGS}
    result = dict(parent)
    for key, value in child.items():
        inherited = parent.get(key)
        if isinstance(inherited, dict) and isinstance(value, dict):
            # An entry of [image.files] is a download or a local file, never a mix of the two.
            changes_kind = key.startswith("/") and ("path" in inherited) != ("path" in value)
            value = value if changes_kind else merge(inherited, value)
        elif isinstance(inherited, list) and isinstance(value, list) and key != "arch":
            value = [*inherited, *(item for item in value if item not in inherited)]
        result[key] = value
    return result
