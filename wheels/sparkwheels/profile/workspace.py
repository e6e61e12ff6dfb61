"""Where profiles, locks and patches are: the user's own, then shipped, then pulled ones."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sparkwheels.core.home import Home
from sparkwheels.patches.forms import PatchForms, is_hidden, read_forms
from sparkwheels.util.errors import BadInput, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1]


@dataclass(frozen=True)
class Workspace:
    root: Path | None  # None where the user has no workspace of their own.
    home: Home

    @classmethod
    def find(cls, home: Home) -> Self:
        return cls(Path.cwd() if Path("pins").is_dir() else None, home)

    @property
    def pulled(self) -> Path:
        """Where index.pull keeps the profiles, locks and patches of other people's releases."""
        return self.home.root / "pulled"

    @property
    def roots(self) -> tuple[Path, ...]:
        """The folders that have a pins/, in the order in which they are searched."""
        pulled = self.pulled if (self.pulled / "pins").is_dir() else None
        return tuple(filter(None, (self.root, SHIPPED, pulled)))

    def writable_root(self) -> Path:
        if self.root is None:
            raise BadInput(
                "this task edits profiles, and the current directory has no pins/",
                "Run `sparkwheels init` here first.",
            )
        return self.root

    def profiles(self) -> dict[str, Path]:
        """Return every profile's file, by its name in lower case."""
        return {
            path.stem.lower(): path
            for root in reversed(self.roots)
            for path in sorted((root / "pins").iterdir())
            if path.suffix.lower() == ".toml" and not path.name.startswith(".")
        }

    def profile_path(self, name: str) -> Path:
        profiles = self.profiles()
        if name.lower() not in profiles:
            raise BadInput(f"there is no profile {name!r} in pins/", suggest(name, profiles))
        return profiles[name.lower()]

    def lock_to_write(self, name: str) -> Path:
        profile = self.profile_path(name)
        if self.root and profile.parent == self.root / "pins":
            return profile.with_suffix(".lock")
        return self.home.root / "locks" / f"{name}.lock"

    def lock_to_read(self, name: str) -> Path | None:
        candidates = (self.lock_to_write(name), self.profile_path(name).with_suffix(".lock"))
        return next((path for path in candidates if path.exists()), None)

    def has_patch(self, name: str) -> bool:
        return any((root / "patches" / name).is_file() for root in self.roots)

    def patch(self, name: str) -> PatchForms:
        """Read a patch's forms. There are none if it does not exist."""
        found = read_forms(name, (self.root or SHIPPED) / "patches", SHIPPED / "patches")
        pulled = self.pulled / "patches"
        return found if found.forms else read_forms(name, pulled, pulled)


def initialise(directory: Path) -> tuple[list[Path], list[Path]]:
    """Copy the shipped profiles and patches. Return the files written, and those left alone."""
    written: list[Path] = []
    kept: list[Path] = []
    for folder in ("pins", "patches"):
        for source in sorted(path for path in (SHIPPED / folder).rglob("*") if path.is_file()):
            destination = directory / source.relative_to(SHIPPED)
            if destination.exists():
                kept.append(destination)
            elif not is_hidden(source, directory / "patches", SHIPPED / "patches"):
                destination.parent.mkdir(parents=True, exist_ok=True)
                written.append(shutil.copyfile(source, destination))
    return written, kept
