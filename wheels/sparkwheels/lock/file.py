"""Read and write a lock as TOML. A package's files are listed once, for all environments."""

import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Any

from sparkwheels import profile
from sparkwheels.lock.model import Lock
from sparkwheels.profile.user_files import check_format
from sparkwheels.profile.workspace import Workspace
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, about

HEADER = "# Written by sparkwheels. Edit the profile, or run pins.update.\n"


def read_nearest(workspace: Workspace, name: str) -> Lock:
    """Read the profile's lock, or else its nearest ancestor's, so a child starts from its pins."""
    paths = (workspace.lock_to_read(path.stem.lower()) for path in profile.lineage(workspace, name))
    return next((read(path) for path in paths if path), Lock())


def read(path: Path) -> Lock:
    text = files.read_text(path)
    try:
        with about(str(path)):
            return _parse(text)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        first_lines = " ".join(line.strip() for line in str(error).splitlines()[:3])
        reason = first_lines.partition("[type")[0]  # pydantic's details follow.
        hint = "Restore it from version control, or delete it to lock afresh."
        raise BadInput(f"{path} is not a valid lock: {reason}", hint) from None


def write(path: Path, lock: Lock) -> None:
    files.save(path, dumps(lock))


def dumps(lock: Lock) -> str:
    import tomlkit

    table = _without_blanks(lock.model_dump(mode="json"))
    listed = {}
    for environment in _environments(table):
        lines = []
        for pin in environment.get("packages", ()):
            exact = f"{pin['name']}=={pin['version']}"
            listed[exact] = pin["files"]
            lines.append(f"{exact} ; {pin['marker']}" if pin.get("marker") else exact)
        environment["packages"] = lines
    table["files"] = dict(sorted(listed.items()))

    def one_item_a_line(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: one_item_a_line(inner) for key, inner in value.items()}
        if isinstance(value, list) and len(value) > 1 and isinstance(value[0], str):
            array = tomlkit.array()
            array.extend(value)
            return array.multiline(True)
        return value

    return HEADER + tomlkit.dumps(one_item_a_line(table))


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {key: _without_blanks(inner) for key, inner in value.items()}
        return {key: inner for key, inner in kept.items() if inner}
    return list(map(_without_blanks, value)) if isinstance(value, list) else value


@lru_cache(maxsize=2)
def _parse(text: str) -> Lock:
    table = tomllib.loads(text)
    try:
        table["format"] = check_format(table["format"])
    except ValueError as error:
        raise BadInput(str(error), "Upgrade sparkwheels, if a newer one wrote it.") from None
    listed = table.pop("files", {})
    for environment in _environments(table):
        pins = []
        for line in environment.get("packages", ()):
            exact, _, marker = line.partition(" ; ")
            name, _, version = exact.partition("==")
            pins.append(
                {"name": name, "version": version, "marker": marker, "files": listed[exact]}
            )
        environment["packages"] = pins
    return Lock.model_validate(table)


def _environments(table: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        *(table[k] for k in ("runtime", "image") if k in table),
        *table.get("builds", {}).values(),
    ]
