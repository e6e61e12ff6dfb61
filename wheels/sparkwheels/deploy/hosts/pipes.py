"""The two ends of a transfer: a program that writes here, and one that reads on a node."""

import os
import select
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from sparkwheels.util import process
from sparkwheels.util.errors import Failure
from sparkwheels.util.process import CommandFailed

STALL_SECONDS = 120.0
LOAD_SECONDS = 3600

OnProgress = Callable[[int, int], None]


def _read_log(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode(errors="replace")


@contextmanager
def saving(argv: Sequence[str], stdin: str = "") -> Iterator[IO[bytes]]:
    """Run a program that writes an archive, such as an engine's `save`, and yield its output."""
    with (
        tempfile.TemporaryFile() as log,
        process.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as save,
    ):
        assert save.stdin and save.stdout
        try:
            with suppress(BrokenPipeError):  # Its exit status will say why.
                os.write(save.stdin.fileno(), stdin.encode())
            yield save.stdout
            save.communicate()
        except Failure:
            engine_failed = not save.stdout.read(1) and save.wait()
            if not engine_failed:  # The engine's own error, below, would say more.
                raise
        finally:
            save.terminate()
        if save.wait():
            raise CommandFailed(argv, save.returncode, _read_log(log))


class Upload:
    """The stdin of a program on a node. After a failure it drops writes, so others go on."""

    def __init__(self, child: subprocess.Popen[bytes], log: IO[bytes], report: OnProgress) -> None:
        assert child.stdin
        self._process, self._pipe, self._log, self._report = child, child.stdin, log, report
        self._stalled = False
        self.sent = self._expected = 0
        os.set_blocking(self._pipe.fileno(), False)

    @property
    def is_open(self) -> bool:
        return not self._pipe.closed

    def expect(self, count: int) -> None:
        """Announce the next bytes, for the progress bar. The total is not known beforehand."""
        self._expected = self.sent + count

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and self.is_open:
            if not select.select([], [self._pipe], [], STALL_SECONDS)[1]:
                self._stalled = True
                self._process.terminate()
                self._pipe.close()
                return
            try:
                count = os.write(self._pipe.fileno(), rest)
            except BrokenPipeError:
                self._pipe.close()
                return
            self.sent += count
            rest = rest[count:]
        self._report(self.sent, max(self.sent, self._expected))

    def finish(self) -> None:
        """Wait for the program, and raise any failure of the upload."""
        self._pipe.close()
        if self._stalled:
            raise Failure(f"it took no data for {STALL_SECONDS:g} s", "Check its link and disk.")
        try:
            status = self._process.wait(LOAD_SECONDS)
        except subprocess.TimeoutExpired:
            raise Failure(f"its engine was still loading after {LOAD_SECONDS} s") from None
        if status:
            reason = _read_log(self._log).strip().rpartition("\n")[2]
            raise Failure(f"loading failed: {reason or f'exit status {status}'}")


@contextmanager
def uploading(argv: Sequence[str], report: OnProgress) -> Iterator[Upload]:
    """Run a program that reads an archive or files, and yield its input."""
    with (
        tempfile.TemporaryFile() as log,
        process.start(argv, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log) as child,
    ):
        try:
            yield Upload(child, log, report)
        finally:
            child.terminate()
