"""A Python environment to examine: on a host or in an image, here or over SSH."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from sparkwheels.core.platforms import Arch
from sparkwheels.core.release import METAPACKAGE, Release
from sparkwheels.deploy.hosts.images import RELEASE_ID_DIGITS
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.engines.commands import ContainerSpec
from sparkwheels.recipes.doctor import DoctorContext
from sparkwheels.recipes.upstreams import SERVER_PACKAGE
from sparkwheels.util import process
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import Frozen
from sparkwheels.util.script_call import ScriptCall, loader

MANIFEST = "/etc/sparkwheels/release.json"
PROBE = Path(__file__).with_name("probe.py")
ANSWER_SECONDS = 120


class Installed(Frozen):
    """What an environment holds."""

    versions: dict[str, str]
    pins: tuple[str, ...] | None  # The metapackage's requirements.
    manifest: Release | None  # Only an image has one.
    markers: dict[str, str]
    has_server: bool
    torch_cuda: str | None

    @property
    def release_id(self) -> str | None:
        """Return the release that this environment claims to hold."""
        if self.manifest:
            return self.manifest.id
        match = re.fullmatch(r"\d+\+.+\.(\w+)", self.versions.get(METAPACKAGE, ""))
        # An id that is all digits loses its leading zeros in a version.
        return match[1].zfill(RELEASE_ID_DIGITS) if match else None


@dataclass(frozen=True)
class ExaminedEnvironment:
    name: str
    argv: tuple[str, ...]
    is_image: bool = False

    def call(self, script: Path, function: str, **arguments: object) -> Any:
        """Call a function of a script in this environment, and return its result."""
        try:
            return ScriptCall(script, function, arguments).run(self.argv, ANSWER_SECONDS)
        except process.CommandFailed as error:
            said = error.last_line or f"exit status {error.status}"
            raise Failure(f"{self.name} did not answer: {said}") from error

    def context(self, found: Installed, arch: Arch, outside: Sequence[str] = ()) -> DoctorContext:
        """Return what a recipe's check sees of this environment."""
        return DoctorContext(
            found.versions,
            found.has_server,
            found.torch_cuda,
            self.is_image,
            arch,
            outside,
            self.call,
        )

    def installed(self) -> Installed:
        facts = self.call(
            PROBE, "installed", metapackage=METAPACKAGE, manifest=MANIFEST, server=SERVER_PACKAGE
        )
        # Python imports the first of two packages with one name, so that one must win.
        versions = {str(canonicalize_name(name)): text for name, text in facts["versions"][::-1]}
        manifest = facts["manifest"] and Release.model_validate_json(facts["manifest"])
        if local := re.search(r"\+cu(\d+)(\d)\b", versions.get("torch", "")):
            facts["torch_cuda"] = facts["torch_cuda"] or f"{local[1]}.{local[2]}"
        return Installed(**facts | {"versions": versions, "manifest": manifest})


def choose(node: Node, python: str, image: str, *, image_named: bool) -> ExaminedEnvironment | None:
    """Return the environment that the user named; else our own, if it has vLLM; else the image."""
    own_serves = any(
        next(iter(distributions(name=name)), None) for name in (SERVER_PACKAGE, METAPACKAGE)
    )
    if not python and node.host.is_local and not image_named and (own_serves or not node.image):
        python = sys.executable
    if python:
        return ExaminedEnvironment(python, tuple(node.host.command(loader(python))))
    if node.image is None:
        return None
    spec = ContainerSpec(node.image.id, loader(), stdin=True)
    argv = node.host.command(node.client.run_command(spec))
    return ExaminedEnvironment(f"image {image}", tuple(argv), is_image=True)
