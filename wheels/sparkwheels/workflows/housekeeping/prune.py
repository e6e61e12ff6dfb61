"""Free disk. The vault, and whatever a kept release needs, are never touched."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparkwheels import index
from sparkwheels.builder import usage
from sparkwheels.core.home import Home
from sparkwheels.deploy.caches import jit_volumes
from sparkwheels.engines.commands import EngineClient, working_engines
from sparkwheels.engines.layers import REPOSITORY
from sparkwheels.image import naming
from sparkwheels.util import files, process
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
WHOLE_CACHES = ("ccache", "uv", "environments/*/uv-cache")  # They have no dates of use to go by.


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
        tags = {naming.tag(release.profile, release.id) for release in pruned.dropped}
        images, volumes = [], []
        for client in working_engines():
            removed = _prune_images(client, tags, dry_run)
            images += removed
            volumes += jit_volumes.prune(client.program, set(removed), dry_run)
        for path in () if dry_run else doomed:
            if path.parent == home.work:  # A killed build has not recorded what it measured.
                usage.save_costs(home, usage.Usage.read(path))
            files.remove(path)
    return Pruning([f"{r.profile} {r.id}" for r in pruned.dropped], sizes, images, volumes)


def _sizes(paths: list[Path]) -> Iterator[int]:
    """Environments share their files as hard links; each file is counted once."""
    seen: set[int] = set()
    for path in paths:
        found = {s.st_ino: s.st_size for s in map(Path.lstat, (path, *path.rglob("*")))}
        yield sum(size for inode, size in found.items() if inode not in seen)
        seen.update(found)


def _prune_images(client: EngineClient, dropped: set[str], dry_run: bool) -> list[str]:
    """Remove dropped releases' images, and the layers that no remaining image stands on."""
    images = client.images(label=naming.LAYER_LABEL)
    stacks = {tag: image["RootFS"]["Layers"] for image in images for tag in image["RepoTags"] or ()}
    kept = [s for tag, s in stacks.items() if tag not in dropped and not tag.startswith(REPOSITORY)]
    gone = [stacks[tag] for tag in dropped & stacks.keys()]

    def under(stack: list[str], others: list[list[str]]) -> bool:
        return any(other[: len(stack)] == stack for other in others)

    def only_for_dropped(stack: list[str]) -> bool:
        is_mod_layer = any(under(release, [stack]) for release in gone)
        return (under(stack, gone) or is_mod_layer) and not under(stack, kept)

    doomed = [
        tag
        for tag, stack in sorted(stacks.items(), key=lambda item: -len(item[1]))
        if tag in dropped or (tag.startswith(REPOSITORY) and only_for_dropped(stack))
    ]
    for tag in () if dry_run else doomed:
        with suppress(process.CommandFailed):  # A container is using it.
            client.remove_image(tag)
    return doomed
