"""Work out which of a tree's files a patch means, when it was made in another folder.

People make patches inside containers, where paths begin with the installed location, and in
subfolders, where the start of each path is missing.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from sparkwheels.patches import series
from sparkwheels.patches.diff import paths_of
from sparkwheels.patches.patch import Patch
from sparkwheels.util.errors import BadInput
from sparkwheels.util.paths import escapes, parts_of

INSTALLED_PREFIX = re.compile(r"(.*/)?(site|dist)-packages/")
PATHS_NAMED = 5

PathFilter = Callable[[str], bool]


class MissingFiles(BadInput):
    """The patch changes files that the tree does not have, however its paths are read."""

    def __init__(self, paths: list[str]) -> None:
        where = "is outside the tree" if escapes(paths[0]) else "is not in the source"
        others = f" ({len(paths) - 1} more of its files are missing too)" if paths[1:] else ""
        super().__init__(
            f"the patch changes {paths[0]}, which {where}{others}",
            "If it was made in another folder, give --strip or --directory. If it is for another "
            "version, leave files out with --exclude or --code-only, or move the pin.",
        )
        self.paths = paths


@dataclass(frozen=True)
class PathPlacement:
    """How to read a patch's paths: drop `strip` leading folders, then put `directory` in front."""

    strip: int = 0
    directory: str = ""

    def path(self, written: str) -> str:
        parts = parts_of(INSTALLED_PREFIX.sub("", written, count=1))
        return "/".join([*parts_of(self.directory), *(parts[self.strip :] or parts[-1:])])

    def of(self, patch: Patch) -> Patch:
        """Return the patch with its paths rewritten."""
        diffs = tuple(
            replace(
                diff, old=diff.old and self.path(diff.old), new=diff.new and self.path(diff.new)
            )
            for diff in patch.diffs
        )
        return replace(patch, diffs=diffs, paths=paths_of(diffs))

    def flags(self) -> str:
        return f"--directory {self.directory}" if self.directory else f"--strip {self.strip}"


def place(
    patch: Patch, tree: Path, wanted: PathFilter, chosen: PathPlacement | None = None
) -> Patch:
    """Return the patch with paths from the top of `tree`. Fail if they are ambiguous."""
    plain = (chosen or PathPlacement()).of(patch)
    # A path such as /etc/x or ../x is accepted only if it maps to an existing file of the tree.
    leads_outside = any(escapes(INSTALLED_PREFIX.sub("", path)) for path in patch.paths)
    plain_is_safe = not any(map(escapes, plain.paths)) and (bool(chosen) or not leads_outside)
    plain_files_exist = plain_is_safe and not _missing_files(plain, tree, wanted)
    if plain_files_exist and (chosen or _fits(plain, tree, wanted)):
        return plain

    readings = {} if chosen else dict(_other_readings(patch, tree, wanted))
    fitting = {how: placed for how, placed in readings.items() if _fits(placed, tree, wanted)}
    if plain_files_exist and not fitting:
        return plain  # Its files are there, so this is a conflict.
    candidates = fitting or readings
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    if candidates:
        first = _needed_files(patch)[0]
        options = [f"{how.flags()} (for {how.path(first)})" for how in candidates]
        raise BadInput(
            f"the patch's {first} could be any of {len(options)} files",
            f"Choose with one of: {', '.join(options[:PATHS_NAMED])}.",
        )
    if not plain_is_safe:
        raise MissingFiles([path for path in (*patch.paths, *plain.paths) if escapes(path)])
    if _fits(plain, tree, wanted):
        return plain  # The files that it deletes or renames are gone already.
    raise MissingFiles(_missing_files(plain, tree, wanted))


def _other_readings(
    patch: Patch, tree: Path, wanted: PathFilter
) -> Iterator[tuple[PathPlacement, Patch]]:
    """Yield each placement under which the tree has all the files that the patch changes."""
    placements: list[PathPlacement] = []
    for written in _needed_files(patch):
        name = PathPlacement().path(written)
        if not INSTALLED_PREFIX.match(written):  # A path below site-packages is already exact.
            placements += [PathPlacement(strip=n) for n in range(name.count("/") + 1)]
    endings = tuple(f"/{PathPlacement().path(written)}" for written in _needed_files(patch))
    for file in sorted(str(path.relative_to(tree)) for path in tree.rglob("*")):
        if file.endswith(endings) and not file.startswith(".git/"):
            folders = (file.removesuffix(end) for end in endings if file.endswith(end))
            placements += [PathPlacement(directory=folder) for folder in folders]
    for placement in dict.fromkeys(placements):
        placed = placement.of(patch)
        if any(map(escapes, placed.paths)) or not any(map(wanted, _needed_files(placed))):
            continue
        if not _missing_files(placed, tree, wanted):
            yield placement, placed


def _needed_files(patch: Patch) -> list[str]:
    """Return the files that must exist before the patch: not those that it creates itself."""
    needed: dict[str, None] = {}
    created: set[str | None] = set()
    for diff in patch.diffs:
        if diff.old and diff.old not in created:
            needed[diff.old] = None
        created.add(diff.new)
    return list(needed)


def _missing_files(patch: Patch, tree: Path, wanted: PathFilter) -> list[str]:
    needed = filter(wanted, _needed_files(patch))
    return [path for path in needed if not ((tree / path).is_file() or (tree / path).is_symlink())]


def _fits(patch: Patch, tree: Path, wanted: PathFilter) -> bool:
    return series.check([patch], tree, wanted)[0].state != "conflicts"
