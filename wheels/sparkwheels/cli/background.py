import sys
from typing import TYPE_CHECKING

from sparkwheels.cli import hints
from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.util import console

if TYPE_CHECKING:
    from sparkwheels.workflows.building.background import BackgroundBuild


def detached(task: str, profile: str) -> Outcome:
    """Start this very command again in the background, without --detach and --json."""
    typed = sys.argv[sys.argv.index(task) :]
    words = [word for word in typed if word not in ("--detach", "--json")]
    build = _build_of(profile)
    build.start(words)
    text = "The build goes on if you log out. Follow it with `sparkwheels wheels.attach`."
    return Outcome({"profile": profile, "log": build.log}, [hints.with_user_flags(text)])


@command("wheels.attach")
def attach(profile: str = DEFAULT_PROFILE) -> Outcome:
    """Follow a build that was started with --detach. Ctrl-C leaves it running."""
    build = _build_of(profile)
    try:
        status = build.follow(sys.stderr.write)
    except KeyboardInterrupt:
        console.say(hints.with_user_flags("\nIt goes on; `sparkwheels wheels.stop` ends it."))
        raise
    return Outcome({"exit_status": status, "log": build.log}, [], ok=status == 0)


@command("wheels.stop")
def stop(profile: str = DEFAULT_PROFILE) -> Outcome:
    """End a build that was started with --detach. What it has compiled is kept."""
    stopped = _build_of(profile).stop()
    return Outcome({"stopped": stopped}, ["Stopped." if stopped else "No such build is running."])


def _build_of(profile: str) -> "BackgroundBuild":
    from sparkwheels.core.home import Home
    from sparkwheels.profile.workspace import Workspace
    from sparkwheels.workflows.building.background import BackgroundBuild

    workspace = Workspace.find(Home.find())
    name = workspace.profile_path(profile.strip()).stem.lower()
    return BackgroundBuild(workspace.home, name)
