"""This host's finished wheels, one directory for each key.

A directory is renamed into place, so a killed build leaves no partial wheel.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sparkwheels.builder.finalize import Record, read_record
from sparkwheels.builder.plan import Target
from sparkwheels.builder.usage import Usage
from sparkwheels.core.home import Home
from sparkwheels.core.release import Wheel
from sparkwheels.util import console, files
from sparkwheels.util.frozen import Frozen

Action = Literal["built", "repacked", "cached", "fetched"]
ENTRY = "wheel.json"
PARTS = "parts.txt"


class StoredWheel(Frozen):
    format: Literal[1] = 1
    filename: str
    sha256: str
    size: int
    modified: int  # The file is hashed again only if this time has changed.
    record: Record


@dataclass(frozen=True)
class Result:
    wheel: Wheel
    path: Path
    action: Action
    seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)


def find(home: Home, target: Target, *, verify: bool = False) -> Result | None:
    """Return the stored wheel with this target's key, unless it is missing or damaged.

    A file with its recorded size and time is trusted, unless `verify` is set.
    """
    folder = home.wheels / target.key
    entry = StoredWheel.read_if_sound(folder / ENTRY)
    if entry is None:
        return None
    if not _is_intact(folder / entry.filename, entry, verify):
        console.warn(f"{entry.filename} is missing or damaged, and will be replaced")
        return None
    wheel = Wheel(
        component=target.component,
        recipe=target.recipe.recipe,
        name=target.locked.name,
        version=target.version,
        **entry.model_dump(include={"filename", "sha256", "size"}),
        **entry.record.model_dump(exclude={"format", "inputs"}),
    )
    return Result(wheel, folder / entry.filename, "cached")


def keep(
    home: Home,
    wheel: Path,
    record: Record | None = None,
    sha256: str = "",
    parts: Iterable[str] = (),
) -> None:
    """Move a wheel into the store, replacing any other with its key.

    Pass `record` and `sha256` if they are known, to save reading the file. `parts` names the kept
    parts that it was made from.
    """
    record, status = record or read_record(wheel), wheel.stat()
    entry = StoredWheel(
        filename=wheel.name,
        sha256=sha256 or files.sha256(wheel),
        size=status.st_size,
        modified=status.st_mtime_ns,
        record=record,
    )
    with files.atomic(home.wheels / record.key) as folder:
        folder.mkdir()
        wheel.replace(folder / wheel.name)
        (folder / ENTRY).write_text(entry.model_dump_json(indent=2))
        (folder / PARTS).write_text("".join(f"{name}\n" for name in sorted(parts)))
        files.remove(home.wheels / record.key)


def parts_of(home: Home, key: str) -> list[Path]:
    """Return the parts that a stored wheel was made from, whether or not they are still kept."""
    listing = home.wheels / key / PARTS
    return [home.parts / name for name in listing.read_text().split()] if listing.exists() else []


def entries(home: Home) -> Iterator[StoredWheel]:
    return filter(None, map(StoredWheel.read_if_sound, home.wheels.glob(f"[!.]*/{ENTRY}")))


def reasons(home: Home, target: Target) -> list[str]:
    """Explain why a target needs building: how it differs from the most similar stored wheel."""

    def changes(record: Record) -> list[str]:
        before, now = dict(record.inputs), dict(target.identity)
        labels = [label for label in now | before if before.get(label) != now.get(label)]
        names = tuple(patch.name for patch in target.patches)
        if names != record.patches:
            before["patches"], now["patches"] = " ".join(record.patches), " ".join(names)
        return [
            f"{label}: {before.get(label) or 'none'} -> {now.get(label) or 'none'}"
            for label in labels
        ]

    prefix = f"{target.locked.name.replace('-', '_')}-"
    newest_first = sorted(entries(home), key=lambda entry: -entry.modified)
    earlier = [changes(entry.record) for entry in newest_first if entry.filename.startswith(prefix)]
    return min(earlier, key=len, default=["never built here"]) or ["its file is missing or damaged"]


def _is_intact(path: Path, entry: StoredWheel, verify: bool) -> bool:
    if not path.is_file() or path.stat().st_size != entry.size:
        return False
    if path.stat().st_mtime_ns == entry.modified and not verify:
        return True
    if files.sha256(path) == entry.sha256:
        return True
    path.touch()  # Change its mtime, so that later runs hash it too.
    return False
