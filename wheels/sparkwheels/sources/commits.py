"""The vault's commits, each in a repository of its own that never changes.

A tree therefore cannot depend on what was fetched before it, and readers need no lock.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from sparkwheels.sources import git
from sparkwheels.util import files
from sparkwheels.util.errors import Failure
from sparkwheels.util.process import CommandFailed

SUSPECT = "suspect"  # A file that marks a repository which git has failed to read.


class DamagedSource(Failure):
    """Something in the vault failed its check. It stays there until a good copy replaces it."""


@dataclass(frozen=True)
class Commits:
    root: Path
    partial: Path

    def has(self, commit: str) -> bool:
        """Say whether the vault has a usable copy. One that git failed on is checked again."""
        repository = self.root / commit
        return repository.is_dir() and (not (repository / SUSPECT).exists() or self.verify(commit))

    def verify(self, commit: str) -> bool:
        """Have git hash every object of a commit, and remember a failure.

        Git also fails for lack of memory, so a failure alone is no reason to delete anything.
        """
        repository = self.root / commit
        if not repository.is_dir():
            return False
        try:
            _verify_objects(repository, commit)
        except CommandFailed:
            (repository / SUSPECT).touch()
            return False
        (repository / SUSPECT).unlink(missing_ok=True)
        return True

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty repository on the vault's file system."""
        with files.scratch(self.partial, "git") as directory:
            git.create(repository := directory / "git")
            yield repository

    def add_repository(self, repository: Path, commit: str) -> None:
        """Move a scratch repository into the vault, after checking that it has the whole commit."""
        (repository / "shallow").write_text(f"{commit}\n")
        (repository / "FETCH_HEAD").unlink(missing_ok=True)
        git.run(repository, "rev-list", "--quiet", "--objects", f"{commit}^{{commit}}")
        git.run(repository, "update-ref", "HEAD", commit)
        self.root.mkdir(parents=True, exist_ok=True)
        if (self.root / commit / SUSPECT).exists():
            _verify_objects(repository, commit)
            # Git has just read the new copy, so git itself works. If the old copy still fails, it
            # is damaged: move it into the scratch folder, which will be deleted.
            if not self.verify(commit):
                with suppress(FileNotFoundError):  # Another run has replaced it.
                    (self.root / commit).rename(repository.with_name("damaged"))
        try:
            repository.rename(self.root / commit)
        except OSError:
            if not self.has(commit):  # Another run may have just stored it.
                raise

    def add_pack(self, pack: IO[bytes], commit: str) -> None:
        with self.scratch() as repository:
            git.run(repository, "index-pack", "--stdin", stdin=pack)
            self.add_repository(repository, commit)

    @contextmanager
    def pack(self, commit: str, repository: Path | None = None) -> Iterator[Path]:
        """Yield a pack file of the commit and its tree, with no history."""
        repository = repository or self.root / commit
        with files.scratch(self.partial, "git") as directory:
            with self._reading(commit):
                objects = git.run(repository, "rev-list", "--objects", "--no-walk", commit)
                name = git.run(repository, "pack-objects", "-q", directory / "c", stdin=objects)
            yield directory / f"c-{name.strip()}.pack"

    def check_out(self, commit: str, destination: Path) -> None:
        destination.mkdir(parents=True, exist_ok=True)
        repository = self.root / commit
        with files.scratch(self.partial, "index") as directory:
            env = {"GIT_INDEX_FILE": f"{directory}/index", "GIT_WORK_TREE": str(destination)}
            with self._reading(commit):
                git.run(repository, "--git-dir=.", "read-tree", "--reset", "-u", commit, env=env)

    @contextmanager
    def _reading(self, commit: str) -> Iterator[None]:
        """If git fails in the block, check the commit, so that a bad copy is fetched again."""
        try:
            yield
        except CommandFailed as error:
            if self.has(commit) and not self.verify(commit):
                message = f"the vault's copy of commit {commit} cannot be read: {error}"
                hint = "Run this again, to check it or fetch it anew."
                raise DamagedSource(message, hint) from None
            raise

    def submodules(self, commit: str) -> dict[str, tuple[str, str]]:
        """Return each submodule's URL and commit, by path. The URL is "" if git would skip it."""
        repository = self.root / commit
        with self._reading(commit):
            listing = git.run(repository, "ls-tree", "-r", "-z", commit).split("\0")[:-1]
        entries = {path: info.split() for info, path in (x.split("\t", 1) for x in listing)}
        settings: dict[str, str] = {}
        if ".gitmodules" in entries:
            text = git.run(repository, "config", "-z", "--list", f"--blob={commit}:.gitmodules")
            settings = dict(item.partition("\n")[::2] for item in text.split("\0"))
        urls = {
            path.rstrip("/"): settings.get(key.removesuffix("path") + "url", "")
            for key, path in settings.items()
            if key.endswith(".path") and settings.get(key.removesuffix("path") + "update") != "none"
        }
        return {
            path: (urls.get(path, ""), target)
            for path, (mode, _, target) in entries.items()
            if mode == git.GITLINK
        }

    def version(self, commit: str) -> str | None:
        """Return the version of a tag that pointed at this commit when it was fetched."""
        note = self.root / commit / "version"
        return note.read_text() if note.exists() else None

    def note_version(self, commit: str, version: str | None) -> None:
        if version and version != self.version(commit):
            files.write_text(self.root / commit / "version", version)


def _verify_objects(repository: Path, commit: str) -> None:
    git.run(repository, "--git-dir=.", "rev-list", "--quiet", "--verify-objects", commit)
