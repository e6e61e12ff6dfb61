"""Free disk. The vault, and whatever a kept release needs, are never touched."""

import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sparkwheels import index
from sparkwheels.builder import usage
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.deploy.caches import jit_volumes
from sparkwheels.engines.commands import ENGINES, EngineClient
from sparkwheels.engines.layers import REPOSITORY
from sparkwheels.image import naming
from sparkwheels.util import console, files
from sparkwheels.workflows.housekeeping import images
from sparkwheels.workflows.housekeeping.leftovers import find_leftovers

DAY_SECONDS = 86400
CACHES = (
    "parts/*",
    "files/*",
    "environments/*/env-*",
    "smoke/*",
    "downloads/*",
    "audit/*",
    "checks/*",
    "model-files/*",
)
WHOLE_CACHES = ("ccache", "uv", "environments/*/uv-cache")  # These do not record their last use.


@dataclass(frozen=True)
class Pruning:
    releases: list[str]
    sizes: dict[Path, int]
    images: list[str]
    volumes: list[str]


def prune(home: Home, keep: int, days: int, dry_run: bool) -> Pruning:
    """Keep the newest `keep` releases of each profile, and whatever was used in the last `days`."""
    with home.in_use(alone=True):
        pruned = index.prune(home, keep, dry_run)
        dropped_keys = {w.key for r in pruned.dropped for w in (*r.wheels, *r.other_pythons)}
        cutoff = time.time() - days * DAY_SECONDS
        wheels = (p for p in home.wheels.glob("[!.]*") if p.name not in pruned.needed_keys)
        caches = [path for glob in CACHES for path in home.cache.glob(glob)]
        doomed = [
            *(
                path
                for path in wheels
                if path.name in dropped_keys or path.stat().st_mtime < cutoff
            ),
            *(path for path in (*caches, *home.logs.glob("*")) if path.stat().st_mtime < cutoff),
            *(path for glob in WHOLE_CACHES for path in home.cache.glob(glob) if days == 0),
            *find_leftovers(home),
        ]
        doomed = list(dict.fromkeys(doomed))
        sizes = pruned.sizes | dict(zip(doomed, _sizes(doomed), strict=True))
        tags, volumes = _prune_engines(home, pruned.dropped, dry_run)
        for path in () if dry_run else doomed:
            if path.parent == home.work:  # A killed build has not recorded what it measured.
                usage.save_costs(home, usage.Usage.read(path))
            files.remove(path)
    return Pruning([f"{r.profile} {r.id}" for r in pruned.dropped], sizes, tags, volumes)


def _sizes(paths: list[Path]) -> Iterator[int]:
    """Yield each path's size. A file with several hard links counts once."""
    seen: set[int] = set()
    for path in paths:
        found = {s.st_ino: s.st_size for s in map(Path.lstat, (path, *path.rglob("*")))}
        yield sum(size for inode, size in found.items() if inode not in seen)
        seen.update(found)


def _prune_engines(
    home: Home, dropped: Iterable[Release], dry_run: bool
) -> tuple[list[str], list[str]]:
    """Return the images and the volumes that were removed from Docker and Podman."""
    tags = {naming.tag(release.profile, release.id) for release in dropped}
    tags |= {tag for tag in images.waiting_tags(home) if not _is_released_again(home, tag)}
    removed, volumes, waiting = [], [], set()
    for client in map(EngineClient, filter(shutil.which, ENGINES)):
        if client.problem():
            waiting |= tags
            continue
        gone, left = images.prune_images(client, tags, dry_run)
        removed += gone
        volumes += jit_volumes.prune(client.program, set(gone), dry_run)
        waiting.update(left)
        for tag in left:
            console.warn(f"a container uses {tag}; a later wheels.prune will remove it")
    if not dry_run:
        images.save_waiting_tags(home, waiting)
    return removed, volumes


def _is_released_again(home: Home, tag: str) -> bool:
    profile, _, release_id = tag.rpartition("/")[2].partition(":")
    return not tag.startswith(REPOSITORY) and bool(index.release_state(home, profile, release_id))
