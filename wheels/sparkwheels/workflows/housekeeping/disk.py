"""Where the disk went: the home's folders, the engines' images and volumes, and models."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.scripts.inspect_host import ENGINES
from sparkwheels.util import process

PRUNE = "wheels.prune"
PRUNE_CACHES = "wheels.prune --days 0"
# Each folder of the home, what it holds, and what frees it. A file that is shared through hard
# links counts for the first folder that has it.
FOLDERS = (
    ("vault", "sources and dependencies", "deleting it, if upstream still has them all"),
    ("index", "published releases", f"{PRUNE} --keep 0, except those that are live"),
    ("wheels", "finished wheels", f"{PRUNE} --keep 0 --days 0, except those that are live"),
    ("cache/parts", "compiled kernels", f"{PRUNE_CACHES}; they take hours to compile again"),
    ("cache/environments", "Python environments", PRUNE_CACHES),
    ("cache/files", "unpacked wheels", PRUNE_CACHES),
    ("cache/ccache", "compiled files", PRUNE_CACHES),
    ("cache", "other caches", "deleting it"),
    ("work", "trees of failed builds", PRUNE),
    ("logs", "logs", PRUNE_CACHES),
    ("edits", "patches open for editing", "patches.edit PATCH --save, or --discard"),
    ("", "locks and records", "nothing: they are small"),
)
_SIZE = re.compile(r"([\d.]+) ?([kmgt]?)b", re.IGNORECASE)


@dataclass(frozen=True)
class DiskUse:
    place: str
    holds: str
    bytes: int
    freed_by: str


def disk_use(home: Home) -> list[DiskUse]:
    """Return all that takes any space, the largest first."""
    uses = [*_folders(home)]
    for program in filter(shutil.which, ENGINES):
        try:
            uses += [_images(program), _volumes(program)]
        except process.CommandFailed:
            continue  # An engine that does not answer holds nothing that we can see.
    return sorted((use for use in uses if use.bytes), key=lambda use: -use.bytes)


def _folders(home: Home) -> Iterator[DiskUse]:
    counted: set[tuple[int, int]] = set()
    for name, holds, freed_by in FOLDERS:
        folder = home.root / name
        yield DiskUse(str(folder), holds, _new_bytes(folder, counted), freed_by)
    models = Path(os.environ.get("HF_HOME") or Path.home() / ".cache/huggingface", "hub")
    freed_by = "deleting a model's folder there"
    yield DiskUse(str(models), "models", _new_bytes(models, counted), freed_by)


def _new_bytes(folder: Path, counted: set[tuple[int, int]]) -> int:
    """Add up the files under `folder` that are not yet in `counted`, and add them to it."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                status = os.lstat(os.path.join(parent, name))
            except OSError:
                continue  # A running build has just deleted it.
            if (status.st_dev, status.st_ino) not in counted:
                counted.add((status.st_dev, status.st_ino))
                total += status.st_blocks * 512
    return total


def _images(program: str) -> DiskUse:
    listing = process.run([program, "images", "--format={{.Repository}}:{{.Tag}}"]).split()
    tags = [tag for tag in listing if tag.startswith("localhost/sparkwheels/") and "<" not in tag]
    images = json.loads(process.run([program, "image", "inspect", *tags])) if tags else []
    sizes = {tuple(image["RootFS"]["Layers"]): image["Size"] for image in images}
    freed_by = f"{PRUNE} for those of dropped releases, else {program} rmi"
    return DiskUse(f"{program} images", "builders and runtimes", unshared_bytes(sizes), freed_by)


def unshared_bytes(sizes: dict[tuple[str, ...], int]) -> int:
    """Add up images, given by their layers, counting an image under several others once."""

    def below(layers: tuple[str, ...]) -> Iterable[int]:
        return (sizes.get(layers[:count], 0) for count in range(len(layers)))

    return sum(size - max(below(layers), default=0) for layers, size in sizes.items())


def _volumes(program: str) -> DiskUse:
    total = 0
    if "sparkwheels" in process.run([program, "volume", "ls", "--quiet"]):
        # Only root can read a volume, so ask the engine. Both print NAME LINKS SIZE.
        table = process.run([program, "system", "df", "--verbose"]).partition("VOLUME NAME")[2]
        for row in table.splitlines():
            if row.startswith("sparkwheels") and (size := _SIZE.fullmatch(row.split()[-1])):
                total += round(float(size[1]) * 1000 ** " kmgt".index(size[2].lower() or " "))
    freed_by = f"{PRUNE} for those that no image uses, else {program} volume rm"
    return DiskUse(f"{program} volumes", "kernels compiled while serving", total, freed_by)
