"""Where state lives: everything is under SPARKWHEELS_HOME."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sparkwheels import console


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
        """Whatever can be made again: compiled parts, build environments, ccache."""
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
