"""Where state lives: everything is under SPARKWHEELS_HOME."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sparkwheels.util import console, files
from sparkwheels.util.errors import Failure


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def find(cls) -> Self:
        if chosen := os.environ.get("SPARKWHEELS_HOME"):
            return cls(Path(chosen).expanduser().resolve())
        from platformdirs import user_data_path

        return cls(user_data_path("sparkwheels").resolve())

    @property
    def vault(self) -> Path:
        """Every pinned commit and download."""
        return self.root / "vault"

    @property
    def index(self) -> Path:
        """The store of this host's index."""
        return self.root / "index"

    @property
    def wheels(self) -> Path:
        """Finished wheels, one directory for each key."""
        return self.root / "wheels"

    @property
    def cache(self) -> Path:
        """Files that can be made again: compiled parts, build environments, ccache."""
        return self.root / "cache"

    @property
    def parts(self) -> Path:
        """Compiled parts of wheels, each under a key of its own."""
        return self.cache / "parts"

    @property
    def work(self) -> Path:
        return self.root / "work"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    def scratch(self, purpose: str) -> AbstractContextManager[Path]:
        """Return a context with an empty folder, which is deleted at its end."""
        return files.scratch(self.work, purpose)

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Mark the home as in use. Builds and tests can share it; pruning must have it `alone`."""
        (self.root / "run").mkdir(parents=True, exist_ok=True)
        with (self.root / "run/in-use.lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            except BlockingIOError:
                raise Failure("a build or a test is running", "Wait for it to end.") from None
            yield

    @contextmanager
    def shared(self, name: str, doing: str) -> Iterator[None]:
        """Hold the lock `name` beside other readers, once no run holds it as `exclusive`."""
        (self.root / "run").mkdir(parents=True, exist_ok=True)
        with (self.root / "run" / f"{name}.lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                console.say(f"Waiting for another run that is {doing}")
                fcntl.flock(file, fcntl.LOCK_SH)
            yield

    @contextmanager
    def exclusive(self, name: str, doing: str) -> Iterator[None]:
        """Hold the lock `name`, waiting for any other run that is `doing` the same."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.root / "run" / f"{name}.lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            console.say(f"Waiting for another run that is {doing}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
