"""Find the temporary files and folders that killed runs left behind."""

from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.util import files

# The folders in which temporary names are made. Finished wheels and parts hold none.
FOLDERS = (
    *("work", "wheels", "locks", "vault/*/partial", "vault/*/commits/*"),
    *("cache", "cache/*", "cache/environments/*"),
)


def find_leftovers(home: Home) -> list[Path]:
    """Return what no running task uses. Call it with the home `in_use(alone=True)`."""
    # Failed builds and smoke tests keep their folders for debugging.
    found = [*home.work.glob("[0-9a-f]*"), *home.work.glob("smoke-*")]
    for pattern in FOLDERS:
        for folder in filter(Path.is_dir, home.root.glob(pattern)):
            found += files.abandoned(folder)
    return found
