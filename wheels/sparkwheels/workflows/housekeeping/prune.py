"""Free disk. The vault, and whatever a kept release needs, are never touched."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sparkwheels import index
from sparkwheels.builder import usage
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.deploy.caches import jit_volumes
from sparkwheels.engines.commands import installed_engines
from sparkwheels.engines.layers import REPOSITORY
from sparkwheels.image import naming
from sparkwheels.util import console, files
from sparkwheels.workflows.housekeeping import images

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
# The folders in which temporary names are made. Finished wheels and parts hold none.
SCRATCH_PLACES = (
    *("work", "wheels", "locks", "vault/*/partial", "vault/*/commits/*"),
    *("cache", "cache/*", "cache/environments/*"),
)
# What failed builds, smoke tests and index.reproduce leave in work/.
KEPT_FOR_DEBUGGING = ("[0-9a-f]*", "smoke-*", "reproduce-*")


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
        doomed = list(dict.fromkeys([*_unused(home, pruned, days), *_leftovers(home)]))
        sizes = pruned.sizes | dict(zip(doomed, _sizes(doomed), strict=True))
        tags, volumes = _prune_engines(home, pruned.dropped, dry_run)
        if not dry_run:
            for path in doomed:
                if path.parent == home.work:  # A killed build has not recorded what it measured.
                    usage.save_costs(home, usage.Usage.read(path))
                files.remove(path)
    return Pruning([f"{r.profile} {r.id}" for r in pruned.dropped], sizes, tags, volumes)


def _unused(home: Home, pruned: index.Pruned, days: int) -> Iterator[Path]:
    """Yield the wheels of dropped releases, and whatever was last used more than `days` ago."""
    cutoff = time.time() - days * DAY_SECONDS
    dropped_keys = {wheel.key for release in pruned.dropped for wheel in release.all_wheels}
    for path in home.wheels.glob("[!.]*"):
        is_unused = path.name in dropped_keys or path.stat().st_mtime < cutoff
        if is_unused and path.name not in pruned.needed_keys:
            yield path
    for path in [*_matching(home.cache, CACHES), *home.logs.glob("*")]:
        if path.stat().st_mtime < cutoff:
            yield path
    if days == 0:
        yield from _matching(home.cache, WHOLE_CACHES)


def _leftovers(home: Home) -> Iterator[Path]:
    """Yield what failed and killed runs left behind. The home must be `in_use(alone=True)`."""
    yield from _matching(home.work, KEPT_FOR_DEBUGGING)
    for folder in filter(Path.is_dir, _matching(home.root, SCRATCH_PLACES)):
        yield from files.abandoned(folder)


def _matching(root: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in root.glob(pattern)]


def _sizes(paths: list[Path]) -> Iterator[int]:
    """Yield what deleting each path in turn frees. A file is freed with its last hard link."""
    links_gone: Counter[int] = Counter()
    for path in paths:
        freed = 0
        for status in map(Path.lstat, (path, *path.rglob("*"))):
            links_gone[status.st_ino] += 1
            if links_gone[status.st_ino] == status.st_nlink:
                freed += status.st_size
        yield freed


def _prune_engines(
    home: Home, dropped: Iterable[Release], dry_run: bool
) -> tuple[list[str], list[str]]:
    """Return the images and the volumes that were removed from Docker and Podman."""
    tags = {naming.tag(release.profile, release.id) for release in dropped}
    tags |= {tag for tag in images.waiting_tags(home) if not _is_released_again(home, tag)}
    removed, volumes, waiting = [], [], set()
    for client in installed_engines():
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
