"""The flags that many tasks share, and what they open."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sparkwheels.cli.command import DEFAULT_PROFILE
from sparkwheels.core.home import Home

if TYPE_CHECKING:
    from sparkwheels.core.release import Release
    from sparkwheels.profile.workspace import Workspace
    from sparkwheels.workflows.project import Project


@dataclass(frozen=True)
class ProjectFlags:
    profile: str = DEFAULT_PROFILE
    engine: str = "auto"
    platform: str = ""
    offline: bool = False

    def open_project(self, changes: Mapping[str, object] = {}) -> "Project":
        from sparkwheels.workflows.project import Project

        return Project.open(self.profile, self.engine, self.platform, self.offline, changes)


@dataclass(frozen=True)
class ReleaseFlags(ProjectFlags):
    release: str = ""

    def open_release(self) -> "tuple[Project, Release]":
        from sparkwheels.index import find_release

        project = self.open_project()
        return project, find_release(project.home, project.name, project.cpu, self.release)


def find_workspace() -> "Workspace":
    from sparkwheels.profile.workspace import Workspace

    return Workspace.find(Home.find())
