import os
import shutil
import sys
from typing import TYPE_CHECKING

from sparkwheels.cli import hints
from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command, given_words
from sparkwheels.cli.flags import find_workspace
from sparkwheels.util import console

if TYPE_CHECKING:
    from sparkwheels.workflows.building.background import BackgroundBuild

_started: list[str] = []  # The profile that this command line has detached, if any.


def detached(profile: str) -> Outcome:
    """Start this task again in the background, with the same flags but --detach."""
    build = _build_of(profile)
    words = [word for word in given_words if word != "--detach"]
    os.environ[console.WIDTH_VARIABLE] = str(shutil.get_terminal_size().columns)
    build.start([*words, *(["--debug"] if "--debug" in sys.argv else [])])
    _started[:] = [profile]
    text = "The build goes on if you log out. Follow it with `sparkwheels wheels.attach`."
    return Outcome({"profile": profile, "log": build.log}, [hints.with_user_flags(text)])


@command("wheels.attach")
def attach(profile: str = DEFAULT_PROFILE) -> Outcome:
    """Follow a build that was started with --detach. Ctrl-C leaves it running."""
    if _started and "profile" not in hints.given_flags:
        [profile] = _started
    build = _build_of(profile)
    try:
        status = build.follow(console.say)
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
    from sparkwheels.workflows.building.background import BackgroundBuild

    workspace = find_workspace()
    name = workspace.profile_path(profile.strip()).stem.lower()
    return BackgroundBuild(workspace.home, name)
