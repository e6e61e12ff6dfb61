"""List, hash and copy the files of a local project, including uncommitted edits."""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.sources import git
from sparkwheels.util.errors import BadInput
from sparkwheels.util.files import sha256
from sparkwheels.util.paths import link_escapes
from sparkwheels.util.process import CommandFailed

# Files that tools generate, and that are no part of a project's source.
LITTER = {
    *(".git", ".hg", ".svn", ".venv", ".nox", ".tox", ".eggs", ".DS_Store", "__pycache__"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"),
}
LITTER_SUFFIXES = (".egg-info", ".pyc")
TOP_LITTER = {"build", "dist"}  # Deeper down, these are often source directories.
MAX_LINKED_FILES = 20_000
MAX_LINKED_BYTES = 1 << 30
LINK_HINT = "Remove the link, or have git ignore it if the build does not need it."

Select = Callable[[str], bool] | None
ProjectFiles = dict[str, Path]
"""Each file's name in the project, and the path from which its content is read."""


class LocalProjects:
    """Reads local projects: from a snapshot while there is one, else as they are on disk."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._snapshots: dict[Path, ProjectFiles] = {}

    @contextmanager
    def snapshot(self, directory: Path) -> Iterator[None]:
        """Copy a project, so that every read in the block sees the same files."""
        if directory in self._snapshots:
            yield
            return
        with self._home.scratch("snapshot") as folder:
            self._snapshots[directory] = self.copy(directory, folder / "tree")
            try:
                yield
            finally:
                del self._snapshots[directory]

    def digest(self, directory: Path, select: Select = None) -> str:
        """Return a hash of the names, bytes, executable bits and link targets of the files."""
        digest, found = hashlib.sha256(), self._files(directory)
        for name in filter(select, found):
            with suppress(FileNotFoundError):  # An editor's temporary file can vanish at any time.
                digest.update(os.fsencode(f"{name}\0{_describe(found[name])}\0"))
        return digest.hexdigest()

    def copy(self, directory: Path, destination: Path) -> ProjectFiles:
        """Copy a project's files into a new folder, and return the copies."""
        found, copies = self._files(directory), {}
        destination.mkdir(parents=True)
        for folder in {os.path.dirname(name) for name in found}:
            (destination / folder).mkdir(parents=True, exist_ok=True)
        for name, source in found.items():
            with suppress(FileNotFoundError):
                mode = source.lstat().st_mode
                copies[name] = shutil.copyfile(source, destination / name, follow_symlinks=False)
                if mode & stat.S_IXUSR and not stat.S_ISLNK(mode):
                    copies[name].chmod(0o755)
        return copies

    def _files(self, directory: Path) -> ProjectFiles:
        """Return the project's source files in order, without ignored files and build output."""
        if snapshot := self._snapshots.get(directory):
            return snapshot
        require_project(directory)
        return dict(sorted(_following_links(directory.resolve(), self._home.root.resolve(), ())))


def tree_digest(directory: Path, select: Select = None) -> str:
    """Return a hash of the names, bytes, executable bits and link targets that a build sees."""
    return LocalProjects(Home.find()).digest(directory, select)


def require_project(directory: Path) -> None:
    if not directory.is_dir():
        raise BadInput(f"{directory} is not a directory", "`path` must name a project's folder.")


def _describe(path: Path) -> str:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return f"link {os.readlink(path)}"
    return f"{'program' if mode & stat.S_IXUSR else 'file'} {sha256(path)}"


def _following_links(root: Path, home: Path, outer: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    """Yield a folder's files. A link that leaves it is replaced by what the link points at.

    Otherwise a build could read bytes that its key does not cover. `outer` has the folders whose
    links led here.
    """
    for name in _files(root, home):
        path = root / name
        if not (path.is_symlink() and link_escapes(name, os.readlink(path)) and path.exists()):
            yield name, path
        elif path.is_file():
            yield name, path.resolve()
        elif path.is_dir() and not _is_generated(root, name, is_folder=True):
            for inner, content in _linked_folder(path, home, (*outer, root)):
                yield f"{name}/{inner}", content


def _linked_folder(link: Path, home: Path, outer: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    target, size = link.resolve(), 0
    if any(folder.is_relative_to(target) for folder in outer):
        raise BadInput(f"{link} is a link to {target}, which contains it", LINK_HINT)
    for count, (name, path) in enumerate(_following_links(target, home, outer), 1):
        size += path.lstat().st_size
        if count > MAX_LINKED_FILES or size > MAX_LINKED_BYTES:
            limit = f"{MAX_LINKED_FILES:,} files or {MAX_LINKED_BYTES >> 30} GiB"
            raise BadInput(f"{link} is a link to {target}, which has over {limit}", LINK_HINT)
        yield name, path


def _files(root: Path, home: Path) -> Iterator[str]:
    tracked = _tracked(root)
    if tracked is None:
        yield from _walk(root, "", home)
        return
    listed = git.run_as_user(root, "ls-files", "-z", "--others", "--exclude-standard")
    others = [name.rstrip("/") for name in listed.split("\0")[:-1]]
    if root in home.parents:  # Our own state is no part of the project.
        others = [name for name in others if not (root / name).is_relative_to(home)]
    for name in (*tracked, *(name for name in others if not _under_generated(root, name))):
        path = root / name
        if path.is_symlink() or path.is_file():
            yield name
        elif (path / ".git").exists():
            yield from (f"{name}/{inner}" for inner in _files(path, home))


def _tracked(root: Path) -> list[str] | None:
    """Return the files that git tracks here, or None if it tracks nothing in this folder."""
    is_top = (root / ".git").exists()
    if not is_top and not any((folder / ".git").exists() for folder in root.parents):
        return None
    try:
        names = git.run_as_user(root, "ls-files", "-z").split("\0")[:-1]
    except CommandFailed as error:
        if is_top:
            raise BadInput(f"{root}: {error.message}") from None
        return None
    return names if names or is_top else None


def _walk(root: Path, prefix: str, home: Path) -> Iterator[str]:
    for entry in list(os.scandir(root / prefix)):
        name = prefix + entry.name
        is_folder = entry.is_dir(follow_symlinks=False)
        if _is_generated(root, name, is_folder) or entry.path == str(home):
            continue
        if is_folder:
            yield from _walk(root, f"{name}/", home)
        elif entry.is_symlink() or entry.is_file():
            yield name


def _is_generated(root: Path, name: str, is_folder: bool) -> bool:
    if name.rpartition("/")[2] in LITTER or name.endswith(LITTER_SUFFIXES):
        return True
    if is_folder and name in TOP_LITTER:
        return not (root / name / "__init__.py").exists()
    return is_folder and (root / name / "pyvenv.cfg").exists()


def _under_generated(root: Path, name: str) -> bool:
    parts = name.split("/")
    depths = range(1, len(parts) + 1)
    return any(_is_generated(root, "/".join(parts[:n]), n < len(parts)) for n in depths)
