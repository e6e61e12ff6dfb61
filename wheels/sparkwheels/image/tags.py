"""Give an image a tag, without losing the image that had it."""

import json
import re
from collections.abc import Callable

from sparkwheels.engines.commands import EngineClient
from sparkwheels.image import naming
from sparkwheels.util import console
from sparkwheels.util.errors import Failure


def retag(client: EngineClient, image: str, tag: str, host: str) -> None:
    """Tag `image` on a host. An image that has no other name gets one first.

    Otherwise it would dangle, and the next `docker image prune` would delete it.
    """
    old = client.inspect_image(tag)
    names = [name for name in (old or {}).get("RepoTags") or () if "@" not in name]
    if old and len(names) == 1 and old["Id"] != (client.inspect_image(image) or {}).get("Id"):
        repository = re.sub(r":[^:/]*$", "", tag)
        kept_as = f"{repository}:before-sparkwheels-{old['Id'].removeprefix('sha256:')[:12]}"
        client.tag(old["Id"], kept_as)
        console.warn(
            f"on {host}, {tag} was another image. It is now {kept_as}; "
            f"to go back to it, run `{client.program} tag {kept_as} {tag}`."
        )
    client.tag(image, tag)


def move_tag(run_engine: Callable[..., str], image: str, tag: str, host: str) -> None:
    """Tag `image`. `run_engine` gives its words to the engine of `host`, and returns the output.

    The community's image has only the tag that we take, so `docker image prune` would delete it.
    """
    name = tag.partition(":")[0]
    if name.startswith(naming.COMMUNITY_TAG) and (old := _foreign_image(run_engine, tag, image)):
        kept_as = f"{name}:before-sparkwheels-{old[:12]}"
        run_engine("tag", old, kept_as)
        console.warn(
            f"on {host}, {tag} was an image that sparkwheels did not build. It is now {kept_as}; "
            f"to go back to it, run: docker tag {kept_as} {tag}"
        )
    run_engine("tag", image, tag)


def _foreign_image(run_engine: Callable[..., str], tag: str, new_image: str) -> str | None:
    """Return the id of the image that has the tag, unless it is ours. Ours have our tags too."""
    try:
        [old] = json.loads(run_engine("image", "inspect", tag))
    except Failure:  # Nothing has the tag.
        return None
    [new] = json.loads(run_engine("image", "inspect", new_image))
    is_ours = any(each.startswith(f"{naming.REPOSITORY}/") for each in old["RepoTags"])
    return None if is_ours or old["Id"] == new["Id"] else str(old["Id"]).removeprefix("sha256:")
