"""A profile's `drop`: leave out some of what it inherits."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from sparkwheels import recipes
from sparkwheels.profile.inherit import FREE_FORM, Table
from sparkwheels.profile.model import Profile
from sparkwheels.recipes import inheritance
from sparkwheels.recipes.base import Recipe
from sparkwheels.util.errors import suggest


def drop_all(
    table: Table,
    unwanted: Iterable[str],
    also_drop: Mapping[str, list[str]],
    is_patch: Callable[[str], bool],
) -> Table:
    """Apply a profile's `drop`. `also_drop` is that table of all the profiles that it extends.

    A parent may stop passing something on, and its children must still load. So a name that is not
    inherited is an error only if it names nothing at all.
    """
    followers = {_short(name): others for name, others in also_drop.items()}
    inherited = set(_names(table))
    result = table
    for name in unwanted:
        is_inherited = name in inherited or name.lower() in inherited
        if not (is_inherited or _short(name) in followers or is_patch(name)):
            _check_spelling(name, table, inherited)
        for each in (name, *followers.get(_short(name), ())):
            result = _without(result, each)
    return result


def _check_spelling(name: str, table: Table, inherited: Collection[str]) -> None:
    if _is_setting(_short(name), table) or inheritance.is_known_item(name):
        return
    if inheritance.could_be_module(name) and not get_close_matches(name, inherited, cutoff=0.9):
        return
    raise ValueError(f"drop: nothing called {name!r} is inherited. {suggest(name, inherited)}")


def _is_setting(dotted: str, table: Table) -> bool:
    """Say whether a dotted name is a setting that a profile could have."""
    section, _, rest = dotted.partition(".")
    components = table.get("components")
    model: object
    if isinstance(components, dict) and isinstance(components.get(section), dict):
        model, values = Recipe, components[section]
        with suppress(ValueError):  # An unknown recipe is reported with the other errors.
            model = recipes.find(recipes.name_in(values))
    elif section in Profile.model_fields:
        model, values = type(Profile.model_fields[section].default), table.get(section, {})
    else:
        return False
    key, _, entry = rest.partition(".")
    fields = getattr(model, "model_fields", ())
    if not entry:
        return not key or key in fields
    # A free-form table may hold any name, so only a near miss counts as a misspelling.
    others = [name.lower() for name in _names(values) if name.startswith(f"{key}.")]
    is_near_miss = get_close_matches(entry, [name[len(key) + 1 :] for name in others], cutoff=0.8)
    return key in FREE_FORM and key in fields and not is_near_miss


def _short(name: str) -> str:
    return name.lower().removeprefix("components.")


def _names(value: Any, path: str = "") -> Iterator[str]:
    """Yield every name by which `drop` can remove a part of these settings."""
    if isinstance(value, list):
        yield from map(str, value)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _spellings(path + key)
            yield from _names(inner, f"{path}{key}.")


def _spellings(dotted: str) -> set[str]:
    return {dotted, dotted.removeprefix("components.")}


def _without(value: Any, unwanted: str, path: str = "") -> Any:
    """Remove a setting (`components.triton`), a component (`triton`) or a list's item."""
    if isinstance(value, list):
        return [item for item in value if item != unwanted]
    if not isinstance(value, dict):
        return value
    return {
        key: _without(inner, unwanted, f"{path}{key}.")
        for key, inner in value.items()
        if not _spellings(path + key) & {unwanted, unwanted.lower()}
    }
