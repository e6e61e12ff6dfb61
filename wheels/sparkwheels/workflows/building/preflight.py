"""Before a long build, say what it will take, and refuse it if the disk is too small."""

import os
import shutil
import sys

from sparkwheels.builder.estimate import Estimate
from sparkwheels.core.home import Home
from sparkwheels.util import console
from sparkwheels.util.errors import Failure

LONG_SECONDS = 120
LARGE_BYTES = 2 * 10**9  # Below this, an estimate is too rough to refuse a build on.


def announce(cost: Estimate) -> None:
    if cost.seconds < LONG_SECONDS and cost.disk < LARGE_BYTES:
        return
    memory = max(cost.memory, LARGE_BYTES)  # Packaging takes some, even with no compiler.
    if cost.resumes:
        resuming = "It goes on from an earlier run."
    else:
        resuming = "If it is interrupted, it resumes."
    console.say(
        f"This build takes about {console.rough_duration(cost.seconds)} besides its downloads, "
        f"up to {console.size(memory)} of memory, and {console.size(cost.disk)} of disk. "
        f"{resuming}"
    )
    if os.environ.get("SSH_CONNECTION") and sys.stderr.isatty():
        console.say("With --detach, it would go on after this SSH connection closes.")


def require_disk(home: Home, cost: Estimate) -> None:
    free = shutil.disk_usage(home.root).free
    if cost.disk > max(free, LARGE_BYTES):
        raise Failure(
            f"this build needs up to {console.size(cost.disk)} under {home.root}, and "
            f"{console.size(free)} is free",
            "See what can go with `sparkwheels wheels.disk`, set SPARKWHEELS_HOME to a larger "
            "disk, or try it anyway with --ignore-disk.",
        )
