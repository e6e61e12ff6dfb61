"""A process that outlives the command that started it, and that a later command can stop."""

import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn

from sparkwheels.util import process
from sparkwheels.util.errors import Failure

POLL_SECONDS = 0.02


class AlreadyRunning(Failure):
    """Another process holds the daemon's lock."""


@dataclass(frozen=True)
class Daemon:
    """A background process. It locks its pid file while it runs, so a stale pid does no harm."""

    pid_file: Path

    def is_running(self) -> bool:
        try:
            with self.pid_file.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def claim(self) -> IO[str]:
        """Take the lock, to pass to `start` or `become`. The daemon keeps it once we close it."""
        self.pid_file.parent.mkdir(parents=True, exist_ok=True)
        file = self.pid_file.open("a")
        while not self.is_running():
            with suppress(BlockingIOError):  # Another `is_running` holds the lock for a moment.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.truncate(0)
                return file
        file.close()
        raise AlreadyRunning(f"another process holds {self.pid_file}")

    def start(
        self,
        lock: IO[str],
        argv: process.Argv,
        log: IO[bytes],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        pass_fds: Sequence[int] = (),
    ) -> "subprocess.Popen[bytes]":
        """Start the daemon in a session of its own, so that closing the terminal leaves it."""
        child = process.start(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno(), *pass_fds],
            start_new_session=True,
        )
        print(child.pid, file=lock, flush=True)
        return child

    def become(
        self, lock: IO[str], argv: list[str], env: Mapping[str, str], pass_fds: Sequence[int] = ()
    ) -> NoReturn:
        """Replace this process with the daemon, which then runs in the foreground."""
        print(os.getpid(), file=lock, flush=True)
        for descriptor in (lock.fileno(), *pass_fds):
            os.set_inheritable(descriptor, True)
        os.execve(argv[0], argv, env)

    def stop(self, seconds: float, pid: int | None = None) -> bool:
        """End the daemon, killing it after `seconds`, and say whether it was running.

        `pid` defaults to the one in the pid file.
        """
        if not self.is_running():
            return False
        if pid is None:
            # It may have been started so recently that the file is still empty.
            self._ends_within(0 if self.pid_file.stat().st_size else 1)
            pid = int(self.pid_file.read_text() or 0)
        for number in (signal.SIGTERM, signal.SIGKILL):
            if pid:
                _send_signal(pid, number)
            if self._ends_within(seconds):
                return True
        raise Failure(f"process {pid}, which holds {self.pid_file}, does not stop")

    def _ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.is_running():
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True


def _send_signal(pid: int, number: int) -> None:
    """Signal the process group that `pid` leads, or else the process alone."""
    for send in (os.killpg, os.kill):
        with suppress(ProcessLookupError):
            return send(pid, number)
    return None
