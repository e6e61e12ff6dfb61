"""A build that goes on when its terminal closes, and that any later terminal can follow."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.util import process
from sparkwheels.util.errors import BadInput, Failure

POLL_SECONDS = 0.2
# Runs the build, and then writes its exit status. The trap lets it outlive a stopped build.
_WRAPPER = 'trap : TERM; "$@"; echo $? >"$0"'


@dataclass(frozen=True)
class BackgroundBuild:
    """The detached build of one profile. It holds a lock on its pid file while it lives."""

    home: Home
    profile: str

    @property
    def log(self) -> Path:
        return self.home.logs / f"{self.profile}-detached.log"

    @property
    def _pid_file(self) -> Path:
        return self.home.root / "run" / f"{self.profile}-detached.pid"

    @property
    def _status_file(self) -> Path:
        return self._pid_file.with_suffix(".status")

    def start(self, words: Sequence[str]) -> None:
        """Run `sparkwheels WORDS` in a session of its own."""
        for path in (self.log, self._pid_file):
            path.parent.mkdir(parents=True, exist_ok=True)
        with self._pid_file.open("a") as pid_file:
            try:
                fcntl.flock(pid_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                hint = (
                    "Follow it with `sparkwheels wheels.attach`, or run `sparkwheels wheels.stop`."
                )
                raise Failure(f"a detached build of {self.profile} is running", hint) from None
            self._status_file.unlink(missing_ok=True)
            build = [sys.executable, "-u", "-m", "sparkwheels", *words]
            with self.log.open("wb") as log:
                child = process.start(
                    ["sh", "-c", _WRAPPER, self._status_file, *build],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[pid_file.fileno()],
                    start_new_session=True,
                )
            pid_file.truncate(0)
            pid_file.write(str(child.pid))

    def is_running(self) -> bool:
        try:
            with self._pid_file.open() as pid_file:
                fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def follow(self, show: Callable[[str], object]) -> int:
        """Show the output from its start until the build ends, and return the exit status."""
        if not self.log.exists():
            hint = "Start one with `sparkwheels wheels.all --detach`."
            raise BadInput(f"there has been no detached build of {self.profile}", hint)
        with self.log.open(errors="replace") as log:
            while self.is_running():
                show(log.read())
                time.sleep(POLL_SECONDS)
            show(log.read())
        if not self._status_file.exists():
            hint = "Run it again: what it had compiled is kept."
            raise Failure("the build was cut off, by a restart or a kill", hint)
        return int(self._status_file.read_text())

    def stop(self) -> bool:
        """End the build as Ctrl-C would, and say whether one was running."""
        if not self.is_running():
            return False
        with suppress(ProcessLookupError):
            os.killpg(int(self._pid_file.read_text()), signal.SIGTERM)
        while self.is_running():
            time.sleep(POLL_SECONDS)
        return True
