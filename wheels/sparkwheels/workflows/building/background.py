"""A build that goes on when its terminal closes, and that any later terminal can follow."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.util.daemon import AlreadyRunning, Daemon
from sparkwheels.util.errors import BadInput, Failure

POLL_SECONDS = 0.2
STOP_SECONDS = 120
# Runs the build, and then writes its exit status. The trap keeps it alive on SIGTERM to do so.
_WRAPPER = 'trap : TERM; "$@"; echo $? >"$0"'


@dataclass(frozen=True)
class BackgroundBuild:
    """The detached build of one profile."""

    home: Home
    profile: str

    @property
    def log(self) -> Path:
        return self.home.logs / f"{self.profile}-detached.log"

    @property
    def _daemon(self) -> Daemon:
        return Daemon(self.home.root / "run" / f"{self.profile}-detached.pid")

    @property
    def _status_file(self) -> Path:
        return self._daemon.pid_file.with_suffix(".status")

    def start(self, words: Sequence[str]) -> None:
        """Run `sparkwheels WORDS` in the background."""
        try:
            lock = self._daemon.claim()
        except AlreadyRunning:
            hint = "Follow it with `sparkwheels wheels.attach`, or run `sparkwheels wheels.stop`."
            raise Failure(f"a detached build of {self.profile} is running", hint) from None
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self._status_file.unlink(missing_ok=True)
        # With -P, no module in the workspace can stand in for one of Python's own.
        build = [sys.executable, "-u", "-P", "-m", "sparkwheels", *words]
        with lock, self.log.open("wb") as log:
            self._daemon.start(lock, ["sh", "-c", _WRAPPER, self._status_file, *build], log)

    def follow(self, show: Callable[[str], object]) -> int:
        """Show each line of output until the build ends, and return its exit status."""
        if not self.log.exists():
            hint = "Start one with `sparkwheels wheels.all --detach`."
            raise BadInput(f"there has been no detached build of {self.profile}", hint)
        with self.log.open(errors="replace") as log:
            unfinished, is_running = "", True
            while is_running:
                is_running = self._daemon.is_running()
                *lines, unfinished = (unfinished + log.read()).split("\n")
                for line in lines:
                    show(line)
                time.sleep(POLL_SECONDS if is_running else 0)
        if unfinished:
            show(unfinished)
        if not self._status_file.exists():
            hint = "Run it again: what it had compiled is kept."
            raise Failure("the build was cut off, by a restart or a kill", hint)
        return int(self._status_file.read_text())

    def stop(self) -> bool:
        """End the build as Ctrl-C would, and say whether one was running."""
        return self._daemon.stop(STOP_SECONDS)
