"""The kinds of thing that a lock pins. None holds a credential or the default index's URL."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from sparkwheels.util.frozen import Frozen

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+!-]*$")]


class SubmodulePin(Frozen):
    path: str  # From the top of the tree, for nested submodules too.
    url: str
    commit: Commit


class GitPin(Frozen):
    kind: Literal["git"] = "git"
    url: str
    ref: str
    commit: Commit
    submodules: tuple[SubmodulePin, ...] = ()


class PackagePin(Frozen):
    """One version on a package index, with those of its files that some target can use."""

    kind: Literal["package"] = "package"
    name: str
    version: str
    marker: str = ""
    files: dict[FileName, Sha256]


class UrlPin(Frozen):
    kind: Literal["url"] = "url"
    url: str
    sha256: Sha256


class WheelsPin(Frozen):
    """One version's wheels on an index that the profile names.

    An index of nightly builds lists only the latest, so the wheels are pinned by their own URLs.
    """

    kind: Literal["wheels"] = "wheels"
    url: str  # The index's.
    name: str
    version: str
    files: tuple[UrlPin, ...]


Pin = Annotated[GitPin | PackagePin | UrlPin | WheelsPin, Field(discriminator="kind")]


class Pinned(Frozen):
    asked: str  # What the profile or the recipe asked for, as text.
    pin: Pin


class LockedComponent(Frozen):
    """What a lock knows of one component."""

    spec: str  # A hash of all that its metadata was read from.
    name: str
    version: str
    requires: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()
    watches: tuple[str, ...] = ()
    builds_alone: bool = False  # Its build cannot see the components that it needs.
    pure: bool = False  # Its wheel is the same for every CPU.
    source: Pinned | None = None
    inputs: dict[str, Pinned] = {}


class PackageFile(Frozen):
    """The one file of a PackagePin that a target uses."""

    name: str
    filename: FileName
    sha256: Sha256


Source = GitPin | PackageFile | UrlPin | Path
"""What the vault can fetch and unpack. A Path is a local project, which is used as it is."""
