"""A tree's changes, held in memory until all of them are known to fit."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sparkwheels.util.errors import BadInput
from sparkwheels.util.paths import link_escapes

FILE, PROGRAM, LINK = "100644", "100755", "120000"


class TreeFile(NamedTuple):
    data: bytes
    mode: str


@dataclass
class Overlay:
    tree: Path
    changes: dict[str, TreeFile | None] = field(default_factory=dict)

    def copy(self) -> "Overlay":
        return Overlay(self.tree, dict(self.changes))

    def read(self, name: str) -> TreeFile | None:
        if name in self.changes:
            return self.changes[name]
        for folder in _parents(name):
            if folder in self.changes and (self.tree / folder).is_symlink():
                return None  # The link that led there has been replaced.
            if (file := self._file(folder)) and file.mode == LINK:
                raise BadInput(f"{name} lies behind the symbolic link {folder}")
        return self._file(name)

    def write(self, name: str, file: TreeFile | None) -> None:
        if file and file.mode == LINK and link_escapes(name, os.fsdecode(file.data)):
            raise BadInput(f"the symbolic link {name} would lead outside the tree")
        self.changes[name] = file

    def clashes_with_directory(self, name: str) -> bool:
        """Say whether this file and a directory would need the same name."""
        if any(map(self._file, _parents(name))):
            return True
        path = self.tree / name
        inside = [other for other in self.changes if other.startswith(f"{name}/")]
        if path.is_dir() and not path.is_symlink():
            inside += [str(child.relative_to(self.tree)) for child in path.rglob("*")]
        return any(map(self._file, inside))

    def save(self) -> None:
        """Write the changes to the tree, and restore it if that fails."""
        before = {name: self._file_on_disk(name) for name in self.changes}
        try:
            self._store(self.changes)
        except BaseException:
            self._store(before)
            raise

    def _file_on_disk(self, name: str) -> TreeFile | None:
        """Return what the tree itself has, without following a link on the way."""
        unchanged = Overlay(self.tree)
        return None if any(map(unchanged._file, _parents(name))) else unchanged._file(name)

    def _file(self, name: str) -> TreeFile | None:
        if name in self.changes:
            return self.changes[name]
        path = self.tree / name
        if path.is_symlink():
            return TreeFile(os.fsencode(os.readlink(path)), LINK)
        if not path.is_file():
            return None
        return TreeFile(path.read_bytes(), PROGRAM if path.stat().st_mode & 0o100 else FILE)

    def _store(self, files: Mapping[str, TreeFile | None]) -> None:
        # Files are replaced, never rewritten: a tree may be hard links into a cache.
        for name in sorted(files):
            path = self.tree / name
            if self._file_on_disk(name):
                path.unlink()
                for folder in reversed(_parents(name) if files[name] is None else []):
                    with suppress(OSError):
                        (self.tree / folder).rmdir()
        for name, file in files.items():
            if file is None:
                continue
            path = self.tree / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                path.rmdir()
            if file.mode == LINK:
                path.symlink_to(os.fsdecode(file.data))
            else:
                path.touch(0o777 if file.mode == PROGRAM else 0o666, exist_ok=False)
                path.write_bytes(file.data)


def _parents(name: str) -> list[str]:
    """Return the directories above a path, from the top down."""
    return [name[:n] for n, letter in enumerate(name) if letter == "/"]
