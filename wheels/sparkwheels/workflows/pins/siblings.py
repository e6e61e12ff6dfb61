"""Open every profile of a workspace, to see which others a change affects."""

from collections.abc import Iterator
from dataclasses import replace

from sparkwheels import profile
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.project import Project


def siblings(project: Project) -> Iterator[Project]:
    """Yield a project for each profile, this one included. A broken profile is skipped."""
    for name in project.workspace.profiles():
        try:
            yield replace(project, name=name, profile=profile.load(project.workspace, name))
        except Failure:
            continue
