"""Make a profile's runtime image, and choose its tags."""

from dataclasses import replace

from sparkwheels import engines, index
from sparkwheels.core.release import Release
from sparkwheels.image import naming
from sparkwheels.image.build import BuiltImage, build
from sparkwheels.profile.defaults import SHIPPED_DEFAULT
from sparkwheels.publish.smoke.checks import Scope
from sparkwheels.workflows.exports.definition import project_and_lock
from sparkwheels.workflows.project import Project


def build_image(
    project: Project, release: Release, tags: list[str], scope: Scope | None = None
) -> BuiltImage:
    project = replace(project, engine_choice=engines.container_program(project.engine_choice))
    project, lock = project_and_lock(project, release)
    return build(project.profile, project.host, project.base, lock, release, tags, scope)


def usual_tags(project: Project, release: Release) -> list[str]:
    """Return the tags that follow the promoted release, if this is it."""
    live = index.promoted(project.home, project.name, project.cpu)
    if not live or live.id != release.id:
        return []
    community = naming.COMMUNITY_TAG if project.name == SHIPPED_DEFAULT else ""
    return [tag for tag in (naming.tag(project.name), project.profile.image.tag, community) if tag]
