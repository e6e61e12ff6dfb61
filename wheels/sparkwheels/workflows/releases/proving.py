"""Prove a staged release as deeply as this machine allows, before it goes live."""

from sparkwheels import index
from sparkwheels.core.release import Release
from sparkwheels.publish.smoke import run as smoke
from sparkwheels.publish.smoke.checks import Scope
from sparkwheels.workflows.project import Project


def prove(project: Project, client: index.Index, release: Release) -> None:
    """Run the checks that the release has not passed yet, and record the result."""
    if not index.smoke_depth(project.home, release.profile, release.id):
        smoke.in_builder(project.host, client, release, Scope())
