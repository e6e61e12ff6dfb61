"""Where state lives: everything is under SPARKWHEELS_HOME."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Timer
from typing import Self

from sparkwheels.util import console, files
from sparkwheels.util.errors import Failure

QUIET_SECONDS = 1  # A shorter wait for a lock is not worth a message.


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

    def in_use(self, *, alone: bool = False) -> AbstractContextManager[None]:
        """Mark the home as in use. Builds and tests can share it; pruning must have it `alone`."""
        mode = fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH
        return self._hold("in-use", mode, "pruning")

    def shared(self, name: str, doing: str) -> AbstractContextManager[None]:
        """Hold the lock `name` beside other readers, once no run holds it as `exclusive`."""
        return self._hold(name, fcntl.LOCK_SH, doing)

    def exclusive(self, name: str, doing: str) -> AbstractContextManager[None]:
        """Hold the lock `name`, waiting for any other run that is `doing` the same."""
        return self._hold(name, fcntl.LOCK_EX, doing)

    @contextmanager
    def _hold(self, name: str, mode: int, doing: str) -> Iterator[None]:
        # filelock has no shared mode. Some of its versions also delete the file on release, and a
        # reader that was waiting would then lock a file that the next writer never sees.
        path = self.root / "run" / f"{name}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        notice = Timer(QUIET_SECONDS, console.say, [f"Waiting for another run that is {doing}"])
        with path.open("a") as file:
            notice.start()
            try:
                fcntl.flock(file, mode)
            except BlockingIOError:  # Only `in_use(alone=True)` does not wait.
                raise Failure("a build or a test is running", "Wait for it to end.") from None
            finally:
                notice.cancel()
            yield
