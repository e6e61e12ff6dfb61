"""Tell a commit's version from its nearest tag, as setuptools-scm would."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sparkwheels.core.pins import GitPin
from sparkwheels.sources import git
from sparkwheels.sources.repositories import Repositories, release_version
from sparkwheels.util.process import CommandFailed


def version_of_checkout(directory: Path, commit: str = "HEAD") -> str | None:
    """Return the version of a commit in a user's folder, or None if git cannot tell it."""
    if not ((directory / ".git").exists() or (directory / "HEAD").is_file()):
        return None
    return _describe(partial(git.run_as_user, directory), commit)


def version_of_commit(repositories: Repositories, pin: GitPin) -> str | None:
    """Return a pinned commit's version. This fetches its history, without any files."""
    if Path(pin.url).is_dir():
        return version_of_checkout(Path(pin.url), pin.commit)
    if not repositories.releases(pin.url):
        return None

    def describe_after_fetching(*refspecs: str) -> str | None:
        with repositories.history(pin.url, *refspecs) as clone:
            return _describe(partial(git.run, clone), pin.commit)

    try:
        return describe_after_fetching(pin.commit, git.ALL_TAGS)
    except git.OldServer:
        return describe_after_fetching()


def version_after(tagged: str, commits: int) -> str:
    """Return the version of a commit after a tag. One commit after 1.2rc0 is 1.2rc1.dev1."""
    if not commits:
        return tagged
    upcoming, is_development, _ = tagged.partition(".dev")
    if not is_development:
        upcoming = re.sub(r"\d+$", lambda number: str(int(number[0]) + 1), tagged)
    return f"{upcoming}.dev{commits}"


def _describe(run_git: Callable[..., str], commit: str) -> str | None:
    try:
        matches = [f"--match={tag}" for tag in run_git("tag").split() if release_version(tag)]
        if not matches:
            return None
        described = run_git("describe", "--tags", "--long", *matches, commit)
    except CommandFailed:  # No tag is in the commit's history.
        return None
    tag, commits, _ = described.strip().rsplit("-", 2)
    tagged = release_version(tag)
    return version_after(tagged, int(commits)) if tagged else None
