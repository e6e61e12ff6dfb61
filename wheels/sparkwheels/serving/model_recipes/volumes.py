"""Read the folders that a recipe asks to have mounted."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from sparkwheels.engines.commands import Mount
from sparkwheels.scripts import inspect_host
from sparkwheels.serving.model_recipes.origin import RecipeOrigin
from sparkwheels.util.errors import BadInput

# Where other launchers mount the whole Hugging Face cache.
CACHE_MOUNTS = ("/cache/huggingface", "/root/.cache/huggingface")


@dataclass(frozen=True)
class Volume:
    source: Path
    destination: str
    read_only: bool = True
    # A collection's volume is copied to the other nodes, because they lack the collection.
    named_by: Literal["user", "recipe", "collection"] = "user"

    @property
    def mount(self) -> Mount:
        return Mount(self.source, self.destination, "ro" if self.read_only else "rw")

    def on_host(self, container_path: str) -> Path | None:
        """Return the host's path for a path in the container, if this volume holds it."""
        path = PurePosixPath(container_path)
        if ".." in path.parts or not path.is_relative_to(self.destination):
            return None
        return self.source / path.relative_to(self.destination)


def recipe_volumes(texts: Sequence[str], origin: RecipeOrigin, notes: list[str]) -> list[Volume]:
    """Check a recipe's `volumes` against what it may name."""
    cache = inspect_host.models()
    cache_folders = [Path(cache[name]).resolve() for name in ("home", "hub")]
    volumes = []
    for text in texts:
        written, destination, options = _split(text)
        if destination.startswith(CACHE_MOUNTS) and origin.is_users_own:
            notes.append(f"the volume {text} is left out: the server's models are mounted there")
            continue
        source = origin.host_path(re.sub(r"^\$(HOME\b|\{HOME\})", "~", written))
        if source in cache_folders or (cache_folders[0] / "token").is_relative_to(source):
            raise BadInput(
                f"the volume {text} holds your Hugging Face cache, with its token",
                "Name a smaller folder, or mount it yourself with --volume.",
            )
        if origin.is_users_own:
            volumes.append(Volume(source, destination, "ro" in options, "recipe"))
        else:
            volumes.append(Volume(source, destination, True, "collection"))
    return volumes


def users_volumes(texts: Sequence[str]) -> list[Volume]:
    """Read the values of --volume that name a folder, so that a model in one can be found."""
    parts = [text.split(":") for text in texts if re.match(r"[/.~][^:]*:/", text)]
    return [Volume(Path(source).expanduser().resolve(), inside) for source, inside, *_ in parts]


def _split(text: str) -> tuple[str, str, list[str]]:
    source, _, rest = text.partition(":")
    destination, _, options = (rest or source).partition(":")
    destination = os.path.normpath(destination)
    if not source or not destination.startswith("/") or not destination.strip("/"):
        hint = "Write it like ~/models/mine:/model:ro."
        raise BadInput(f"the volume {text!r} is not SOURCE:DESTINATION", hint)
    return source, destination, options.split(",")
