"""Remove the images of dropped releases. One that a container uses waits for a later prune."""

import json
from collections.abc import Iterable
from contextlib import suppress

from sparkwheels.core.home import Home
from sparkwheels.engines.commands import EngineClient, Inspection
from sparkwheels.engines.layers import REPOSITORY
from sparkwheels.image import naming
from sparkwheels.util import files, process

FORMAT = 1
Layers = list[str]


def waiting_tags(home: Home) -> set[str]:
    """Return the tags that an earlier prune could not remove.

    They are recorded, because the engine also holds other homes' images and shipped ones.
    """
    with suppress(FileNotFoundError, ValueError):
        record = json.loads((home.root / "run/images-to-prune.json").read_bytes())
        if record["format"] == FORMAT:
            return set(record["tags"])
    return set()


def save_waiting_tags(home: Home, tags: Iterable[str]) -> None:
    record = {"format": FORMAT, "tags": sorted(tags)}
    files.write_text(home.root / "run/images-to-prune.json", json.dumps(record))


def prune_images(
    client: EngineClient, dropped: set[str], dry_run: bool
) -> tuple[list[str], list[str]]:
    """Remove these tags, and the layers that only they need. Return what went, and what stays."""
    images = client.images(label=naming.LAYER_LABEL)
    stacks = {tag: image["RootFS"]["Layers"] for image in images for tag in image["RepoTags"] or ()}
    present = dropped & stacks.keys()
    used = _in_use(client, images) if present else []
    left = [tag for tag in sorted(present) if _is_under(stacks[tag], used)]
    going = present.difference(left)
    gone = [stacks[tag] for tag in going]
    kept = [s for tag, s in stacks.items() if tag not in going and not tag.startswith(REPOSITORY)]

    def is_needed_no_more(layers: Layers) -> bool:
        is_base = _is_under(layers, gone)
        is_on_top = any(_is_under(release, [layers]) for release in gone)  # A recipe's mods are.
        return (is_base or is_on_top) and not _is_under(layers, kept + used)

    removed = []
    # Remove the tallest first, because an image cannot go while another is built on it.
    for tag, layers in sorted(stacks.items(), key=lambda item: -len(item[1])):
        if tag in going or (tag.startswith(REPOSITORY) and is_needed_no_more(layers)):
            try:
                if not dry_run:
                    client.remove_image(tag)
                removed.append(tag)
            except process.CommandFailed:  # A container has just been started from it.
                left.append(tag)
    return removed, left


def _is_under(layers: Layers, others: Iterable[Layers]) -> bool:
    """Whether any of `others` is this image, or was built on it."""
    return any(other[: len(layers)] == layers for other in others)


def _in_use(client: EngineClient, images: Iterable[Inspection]) -> list[Layers]:
    """Return the layers of each image that has a container, running or not."""
    containers = client.containers(naming.LAYER_LABEL)  # A container has its image's labels.
    ids = {container["Image"].removeprefix("sha256:") for container in containers}
    return [i["RootFS"]["Layers"] for i in images if i["Id"].removeprefix("sha256:") in ids]
