"""Find or make the image that a server runs: a release's, with the recipe's mods on top."""

from collections.abc import Mapping

from sparkwheels import engines
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import Cpu, parse_cpu
from sparkwheels.core.release import Release
from sparkwheels.engines.commands import EngineClient
from sparkwheels.image import naming
from sparkwheels.image.mods import add_mods
from sparkwheels.serving.model_recipes.resolve import ModelSpec
from sparkwheels.util import console
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.project import Project
from sparkwheels.workflows.releases.images import build_image, usual_tags


def release_image(project: Project, release: Release) -> str:
    """Return the tag of a release's image, which is built if this machine lacks it."""
    tag = naming.tag(release.profile, release.id)
    if not EngineClient(engines.container_program(project.engine_choice)).inspect_image(tag):
        console.say(f"Building the image of release {release.id}. Later starts reuse it.")
        build_image(project, release, usual_tags(project, release))
    return tag


def with_mods(
    home: Home,
    spec: ModelSpec,
    image: str,
    engine: str,
    env: Mapping[str, str] = {},
    cpu: Cpu | None = None,
) -> str:
    """Return the tag of `image` with the recipe's mods applied. `env` is the user's."""
    if not spec.mods:
        return image
    program = engines.container_program(engine)
    if not EngineClient(program).inspect_image(image):
        raise Failure(f"{program} has no image {image}", "Mods are applied on this machine.")
    folders = {mod.name: mod.folder for mod in spec.mods if mod.folder}
    return add_mods(home, program, cpu or parse_cpu(), image, folders, {**spec.env, **env})
