"""Give an image a tag, without losing the image that had it."""

import re

from sparkwheels.engines.commands import EngineClient
from sparkwheels.util import console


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
