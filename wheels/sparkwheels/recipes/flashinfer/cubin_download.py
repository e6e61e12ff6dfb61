"""Download cubins into the vault. Each is kept as soon as its hash has been checked."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from sparkwheels.core.pins import UrlPin
from sparkwheels.sources import Vault
from sparkwheels.sources.downloads import filename
from sparkwheels.util import console
from sparkwheels.util.errors import Failure, Unreachable

CONNECTIONS = 16
FAILURES_IN_A_ROW = 16  # After these, give up: the server is down, and the rest would take hours.
FILES_NAMED = 3
RETRY_HINT = "What arrived is kept, so run again; or name another cubin server with `mirror`."


@dataclass(frozen=True)
class CubinServer:
    vault: Vault
    root: str  # A URL or a directory.

    def fetch(self, hashes: Mapping[str, str], what: str) -> dict[str, Path]:
        """Return each file's path in the vault, downloading those that it lacks."""
        root = self.vault.access.learn(self.root).rstrip("/")
        pins = {path: UrlPin(url=f"{root}/{quote(path)}", sha256=hashes[path]) for path in hashes}
        missing = {path: pin for path, pin in pins.items() if not self.vault.has(pin)}
        failures = self._download(missing, what) if missing else {}
        server_is_up = len(failures) < min(FAILURES_IN_A_ROW, len(missing))
        if failures and server_is_up:
            failures = self._download({path: pins[path] for path in failures}, what)
        if failures:
            count = sum(not self.vault.has(pin) for pin in missing.values())
            head = f"{count:,} of {len(pins):,} {what} cannot be had from {root}"
            raise Unreachable(_summary(head, failures), next(iter(failures.values())).hint)
        self.vault.fetch_all(pins.values())  # Records them for sources.export.
        return {path: self.vault.downloads.path(pin) for path, pin in pins.items()}

    def _download(self, pins: Mapping[str, UrlPin], what: str) -> dict[str, Failure]:
        # Its threads are daemons, so Ctrl-C does not wait for a download to end.
        from multiprocessing.pool import ThreadPool

        def attempt(path: str) -> tuple[str, Failure | None]:
            pin = pins[path]
            try:
                self.vault.downloads.keep(
                    filename(pin), pin.sha256, lambda to: self._copy(path, pin, to)
                )
            except Failure as failure:
                offline = self.vault.access.offline
                return path, failure if offline else Failure(failure.message, RETRY_HINT)
            return path, None

        failures: dict[str, Failure] = {}
        in_a_row = 0
        with console.progress(f"Fetching {what}") as report, ThreadPool(CONNECTIONS) as pool:
            for done, (path, failure) in enumerate(pool.imap_unordered(attempt, pins), 1):
                report(done, len(pins))
                in_a_row = in_a_row + 1 if failure else 0
                if failure:
                    failures[path] = failure
                if in_a_row == FAILURES_IN_A_ROW:
                    break
        return failures

    def _copy(self, path: str, pin: UrlPin, to: Path) -> None:
        if "://" in self.root:
            self.vault.web.download(pin.url, to)
        elif (source := Path(self.root, path).expanduser()).is_file():
            shutil.copyfile(source, to)
        else:
            raise Unreachable("there is no such file")


def _summary(head: str, failures: Mapping[str, Failure]) -> str:
    causes = {failure.message for failure in failures.values()}
    if len(causes) == 1 and len(failures) > FILES_NAMED:
        return f"{head}: {causes.pop()}"
    named = sorted(failures)[:FILES_NAMED]
    return "\n  ".join([f"{head}:", *(f"{path}: {failures[path].message}" for path in named)])
