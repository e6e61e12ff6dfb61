"""Asks the index for its releases, with a time limit, and checks that it answers."""

import time
from concurrent.futures import Future

from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import PLATFORMS, parse_cpu
from sparkwheels.core.release import Release
from sparkwheels.doctor.checks import T, in_background
from sparkwheels.index import daemon
from sparkwheels.profile.workspace import Workspace
from sparkwheels.recipes.doctor import CheckResult
from sparkwheels.util.errors import Failure

TIMEOUT_SECONDS = 15.0


class IndexLookup:
    def __init__(self, home: Home, profile: str, release_id: str) -> None:
        """Start the look-ups. Raise if the profile or the release is unknown."""
        self._profile = profile
        self._deadline = time.monotonic() + TIMEOUT_SECONDS
        self._status = in_background(_ask_index, home)
        # The nodes' CPUs are not known yet, and need not be this machine's.
        self._promoted: dict[str, Future[Release | None]] = {
            cpu: in_background(index.promoted, home, profile, cpu) for cpu in PLATFORMS
        }
        self.named: Release | None = None
        if release_id:
            self.named = self._wait(
                in_background(index.find_release, home, profile, parse_cpu(), release_id)
            )
        elif not index.is_remote() and not any(
            lookup.exception() or lookup.result() for lookup in self._promoted.values()
        ):
            Workspace.find(home).profile_path(profile)  # No release has this name; does a profile?

    def release(self, cpu: str) -> Release | None:
        return self.named or self._wait(self._promoted[parse_cpu(cpu)])

    def check(self, cpu: str) -> CheckResult:
        release, (url, answers) = self.release(cpu), self._wait(self._status)
        if url and not answers:
            hint = "Restart it with index.down and index.up."
            return CheckResult("failed", f"it runs at {url}, but does not answer", hint)
        state = f"answers at {url}" if url else "is started by a build that needs it"
        if release:
            return CheckResult("ok", f"it has release {release.id} of {self._profile}, and {state}")
        hint = f"Build one with `sparkwheels wheels.all --profile {self._profile}`."
        return CheckResult("warning", f"it has no release of {self._profile} for {cpu}", hint)

    def _wait(self, future: Future[T]) -> T:
        try:
            return future.result(self._deadline - time.monotonic())
        except TimeoutError:
            raise Failure(
                f"the index did not answer within {TIMEOUT_SECONDS:g} s",
                "Run `sparkwheels index.status` on its host.",
            ) from None


def _ask_index(home: Home) -> tuple[str | None, bool]:
    """Return the index's URL, or None if none is running, and whether it answers."""
    if index.is_remote():
        with index.connect(home) as remote:
            return remote.url, bool(remote.health)
    server = daemon.running(home)
    if server is None:
        return None, False
    return server.options.own_url, daemon.answers(server, TIMEOUT_SECONDS / 2)
