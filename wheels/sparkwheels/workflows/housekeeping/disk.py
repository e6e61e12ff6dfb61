"""Where the disk went: the home's folders, the engines' images and volumes, and models."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.deploy.caches import jit_volumes
from sparkwheels.engines.commands import EngineClient, installed_engines
from sparkwheels.image import naming
from sparkwheels.scripts import inspect_host
from sparkwheels.util import console
from sparkwheels.util.errors import Failure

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


@dataclass(frozen=True)
class DiskUse:
    place: str
    holds: str
    bytes: int
    freed_by: str


def disk_use(home: Home) -> list[DiskUse]:
    """Return all that takes any space, the largest first."""
    uses = [*_folders(home)]
    for client in installed_engines():
        if problem := client.problem():
            console.warn(f"the total leaves out {client.program}'s images and volumes: {problem}")
            continue
        for measure in (_images, _volumes):
            try:
                uses.append(measure(client))
            except Failure as failure:
                console.warn(f"the total leaves out some of {client.program}'s data: {failure}")
    return sorted((use for use in uses if use.bytes), key=lambda use: -use.bytes)


def _folders(home: Home) -> Iterator[DiskUse]:
    counted: set[tuple[int, int]] = set()
    for name, holds, freed_by in FOLDERS:
        folder = home.root / name
        yield DiskUse(str(folder), holds, _new_bytes(folder, counted), freed_by)
    models = Path(inspect_host.models()["hub"])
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


def _images(client: EngineClient) -> DiskUse:
    sizes = {
        tuple(image["RootFS"]["Layers"]): image["Size"]
        for image in client.images()
        if any(tag.startswith(f"{naming.REPOSITORY}/") for tag in image["RepoTags"] or ())
    }
    program = client.program
    freed_by = f"{PRUNE} for those of dropped releases, else {program} rmi"
    return DiskUse(f"{program} images", "builders and runtimes", unshared_bytes(sizes), freed_by)


def unshared_bytes(sizes: dict[tuple[str, ...], int]) -> int:
    """Add up images, given by their layers, counting an image under several others once."""

    def below(layers: tuple[str, ...]) -> Iterable[int]:
        return (sizes.get(layers[:count], 0) for count in range(len(layers)))

    return sum(size - max(below(layers), default=0) for layers, size in sizes.items())


def _volumes(client: EngineClient) -> DiskUse:
    program, total = client.program, client.volume_bytes(jit_volumes.PREFIX)
    freed_by = f"{PRUNE} for those that no image uses, else {program} volume rm"
    return DiskUse(f"{program} volumes", "kernels compiled while serving", total, freed_by)
