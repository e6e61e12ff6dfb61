"""Make a build's release live, unless a build that began later got there first."""

import time
from contextlib import suppress

from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.util import console
from sparkwheels.util.errors import Failure


class Promoter:
    """Create one as a build begins, before it marks the home as in use."""

    def __init__(self, home: Home, *, wanted: bool) -> None:
        self._home, self._wanted = home, wanted
        self._started = time.monotonic()
        self._earlier_run = wanted and _is_in_use(home)

    def promote(self, release: Release) -> bool:
        """Promote the release if that is wanted, and say whether it went live."""
        if not self._wanted:
            return False
        try:
            index.promote(self._home, release, age=time.monotonic() - self._started)
        except index.Superseded as failure:
            console.warn(f"{failure.message}, so it is only staged")
            return False
        return True

    def confirm(self, live: Release) -> None:
        """Promote the live release again, so that an earlier build cannot replace it when it ends.

        That is a write to the index, so it is skipped unless another run was using this home.
        """
        if self._earlier_run:
            with suppress(Failure):  # This host may have no token to write with.
                index.promote(self._home, live, age=time.monotonic() - self._started)


def _is_in_use(home: Home) -> bool:
    try:
        with home.in_use(alone=True):
            return False
    except Failure:
        return True
