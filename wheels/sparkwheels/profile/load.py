"""Read a profile and those that it extends. Every error names the file and the setting."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from sparkwheels.profile.drop import drop_all
from sparkwheels.profile.inherit import Table, inherit, normalise
from sparkwheels.profile.model import NAME, Profile
from sparkwheels.profile.user_files import parse_toml, parsing
from sparkwheels.profile.workspace import Workspace
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, about

ABOUT_INHERITANCE = ("extends", "drop", "also_drop")


def load(
    workspace: Workspace, name: str, changes: Mapping[str, Any] = {}, texts: Mapping[Path, str] = {}
) -> Profile:
    """Load a profile.

    `changes` are applied last, like a child profile. `texts` stand in for the files at those paths.
    """
    chain = _chain(workspace, name, texts)
    settings: Table = {}
    also_drop: Table = {}
    for path, table in reversed(chain.items()):
        unwanted = table.get("drop", [])
        try:
            names = map(str, unwanted if isinstance(unwanted, list) else [unwanted])
            settings = drop_all(settings, names, also_drop, workspace.has_patch)
            also_drop |= _also_drop(table)
        except ValueError as error:
            raise BadInput(f"{path}: {error}") from None
        own = {key: value for key, value in table.items() if key not in ABOUT_INHERITANCE}
        settings = inherit(settings, own)
    try:
        return Profile.model_validate({"components": {}} | inherit(settings, dict(changes)))
    except ValidationError as error:
        lines = (_describe(details, chain) for details in error.errors())
        hint = "docs/reference/settings.md lists every setting."
        raise BadInput("\n".join(lines), hint) from None


def lineage(workspace: Workspace, name: str) -> list[Path]:
    """Return the profile's file, then its parent's, and so on."""
    return list(_chain(workspace, name, {}))


def _also_drop(table: Table) -> dict[str, list[str]]:
    try:
        return TypeAdapter(dict[str, list[str]]).validate_python(table.get("also_drop", {}))
    except ValidationError:
        raise ValueError('also_drop is a table of lists, such as "a" = ["b"]') from None


def _chain(workspace: Workspace, name: str, texts: Mapping[Path, str]) -> dict[Path, Table]:
    chain: dict[Path, Table] = {}
    path = workspace.profile_path(name)
    if not re.fullmatch(NAME, name.lower()):
        raise BadInput(f"{path}: a profile's name goes into URLs", "Use letters, digits, - and _.")
    while True:
        with parsing(path, "Profiles are TOML; see docs/guides/profiles.md."):
            table = normalise(parse_toml(texts.get(path) or files.read_text(path)))
        chain[path] = _resolve_paths(table, path)
        if "extends" not in table:
            return chain
        with about(f"{path}: extends"):
            parent = workspace.profile_path(str(table["extends"]))
        if parent in chain:
            circle = " -> ".join(link.stem for link in (*chain, parent))
            raise BadInput(f"{path}: profiles extend one another: {circle}", "Break the circle.")
        path = parent


def _resolve_paths(table: Table, file: Path) -> Table:
    """Make local paths absolute. They are relative to the workspace, or else to pins/."""
    components = table.get("components")
    for component in components.values() if isinstance(components, dict) else ():
        for key in ("path", "git", "wheel"):
            given = component.get(key) if isinstance(component, dict) else None
            if not (given and isinstance(given, str)):
                continue
            places = [root / Path(given).expanduser() for root in (file.parent.parent, file.parent)]
            found = next((place for place in places if place.exists()), None)
            is_wheel_file = key == "wheel" and given.endswith(".whl") and "://" not in given
            if key == "path" or is_wheel_file or (key == "git" and found):
                component[key] = str((found or places[0]).resolve())
    return table


def _describe(error: ErrorDetails, chain: Mapping[Path, Table]) -> str:
    location = [str(part) for part in error["loc"]]
    # Blame the file that spells out most of the setting's name; of several, the nearest.
    file = max(chain, key=lambda path: _depth(chain[path], location))
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] != "value_error" and isinstance(error["input"], str | int | float):
        message += f", not {error['input']!r}"
    return ": ".join(filter(None, [str(file), ".".join(location), message]))


def _depth(table: object, location: list[str]) -> int:
    """Count how many parts of a setting's dotted name a file's table contains."""
    if not location or not isinstance(table, dict) or location[0] not in table:
        return 0
    return 1 + _depth(table[location[0]], location[1:])
