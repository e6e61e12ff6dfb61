"""sparkwheels.toml: what a workspace sets once, so that no command has to repeat it."""

import os
from pathlib import Path

from pydantic import field_validator

from sparkwheels.profile.user_files import Format, read_settings, rewriting, spelling
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput
from sparkwheels.util.frozen import Frozen

DEFAULTS_FILE = Path("sparkwheels.toml")
PROFILE_VARIABLE = "SPARKWHEELS_PROFILE"
SHIPPED_DEFAULT = "spark"


class CacheSetting(Frozen):
    """An export that a build asks for wheels before it compiles."""

    url: str  # Or a directory.
    key: str  # The publisher's public key.

    @field_validator("url", "key")
    @classmethod
    def _not_blank(cls, given: str) -> str:
        if not given.strip():
            raise ValueError("it is empty")
        return given.strip()


class WorkspaceDefaults(Frozen):
    format: Format = 1
    profile: str = SHIPPED_DEFAULT
    caches: tuple[CacheSetting, ...] = ()


def read_defaults() -> WorkspaceDefaults:
    """Read the current directory's sparkwheels.toml, which need not exist."""
    hint = "Correct it; docs/guides/profiles.md shows what it can hold."
    return read_settings(DEFAULTS_FILE, WorkspaceDefaults, hint)


def default_profile() -> str:
    """Return the profile for a command that has no --profile."""
    name = os.environ.get(PROFILE_VARIABLE, "").strip() or read_defaults().profile.strip()
    if not name:
        raise BadInput(f"{DEFAULTS_FILE}: profile is empty", "Name one, or delete that line.")
    return name


def store_profile(name: str) -> None:
    """Make `name` this directory's profile, keeping the file's other settings and comments."""
    import tomlkit

    read_defaults()  # A malformed file is reported, never overwritten.
    text = files.read_text(DEFAULTS_FILE) if DEFAULTS_FILE.exists() else "format = 1\n"
    document = tomlkit.parse(text)
    document[spelling(document, "profile")] = name
    with rewriting(DEFAULTS_FILE, tomlkit.dumps(document)):
        pass
