"""An image in an engine's store, with an identity that is the same in every store."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from sparkwheels.image import naming
from sparkwheels.util.errors import BadInput
from sparkwheels.util.frozen import fingerprint

RELEASE_ID_DIGITS = 12
# The fields of a config that change what a container does, and that every engine reports.
_SETTINGS = (
    "Cmd",
    "Entrypoint",
    "Env",
    "ExposedPorts",
    "Labels",
    "StopSignal",
    "User",
    "Volumes",
    "WorkingDir",
)


@dataclass(frozen=True)
class StoredImage:
    id: str  # It differs between kinds of store, so compare `content`.
    tags: tuple[str, ...]
    layers: tuple[str, ...]  # Digests of the uncompressed layers, lowest first.
    labels: dict[str, str]
    content: str  # A hash of the CPU, the layers and the settings.
    platform: str = ""  # Like linux/arm64.

    @classmethod
    def from_inspection(cls, inspection: dict[str, Any], store: str) -> Self:
        config = inspection["Config"] or {}
        layers = tuple((inspection["RootFS"] or {}).get("Layers") or ())
        settings = {key: config[key] for key in _SETTINGS if config.get(key)}
        tags = (_portable_tag(tag, store) for tag in inspection["RepoTags"] or () if "@" not in tag)
        content = fingerprint([inspection["Architecture"], layers, settings])
        labels, platform = config.get("Labels") or {}, f"linux/{inspection['Architecture']}"
        return cls(inspection["Id"], tuple(tags), layers, labels, content, platform)

    def __str__(self) -> str:
        release = self.labels.get(naming.RELEASE_LABEL, "unknown")
        return f"release {release}, content {self.content[:12]}"

    def layers_held(self, others: Iterable["StoredImage"]) -> int:
        """Count how many of the lowest layers a store with `others` has already.

        A store reuses a layer only if all the layers below it are the same too.
        """
        stacks = {other.layers[:n] for other in others for n in range(len(other.layers) + 1)}
        return max((len(low) for low in stacks if low == self.layers[: len(low)]), default=0)


def _portable_tag(tag: str, store: str) -> str:
    """Undo Podman's prefix: Docker would not find `vllm-node` as `localhost/vllm-node`."""
    short = tag.removeprefix("localhost/")
    return short if store == "podman" and "/" not in short else tag


def choose_reference(profile: str, release: str, tag: str) -> str:
    """Return the image that --profile, --release and --tag name."""
    if tag and release:
        raise BadInput("--tag and --release both name an image", "Give one of them.")
    reference = tag.strip() or naming.tag(profile.lower(), release.strip().lower() or "latest")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*", reference):
        raise BadInput(f"{reference!r} is not an image's name", "Write it like vllm-node:latest.")
    return reference
