"""What other hosts need to know in order to install from the index."""

from dataclasses import replace

from sparkindex.instructions import pip_line, pip_recipe, simple_url
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.index import address, daemon
from sparkwheels.index.client import Index
from sparkwheels.util import process


def public_url(home: Home) -> str:
    return address.remote().url if address.is_remote() else daemon.last_options(home).public_url


def is_private(home: Home) -> bool:
    """Whether reading the index needs a token."""
    if address.is_remote():
        return bool(Index(address.remote()).health["private"])
    return daemon.last_options(home).private


def install_line(home: Home, profile: str) -> str:
    """Return the pip command that installs the profile's promoted release."""
    return pip_line(simple_url(public_url(home), profile))


def install_recipe(home: Home, release: Release) -> list[str]:
    """Return every command that installs this release's profile on another host."""
    url = simple_url(public_url(home), release.profile)
    return pip_recipe(release.model_dump(mode="json"), url)


def serving_hint(home: Home) -> str | None:
    """Say how to let other hosts reach the index, unless they can already."""
    last = daemon.last_options(home)
    if address.is_remote() or (daemon.running(home) and last.is_shared):
        return None
    shared = last if last.is_shared else replace(last, host="0.0.0.0")
    command = process.quote(["sparkwheels", "index.up", *shared.flags()])
    return f"Other hosts cannot reach this index until you run `{command}` here."
