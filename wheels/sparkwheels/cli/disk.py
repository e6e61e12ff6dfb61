import shutil
from dataclasses import asdict

from sparkwheels.cli.command import Outcome, command
from sparkwheels.util import console


@command("wheels.disk")
def disk() -> Outcome:
    """Say where the disk went, images and volumes included, and what frees each part."""
    from sparkwheels.core.home import Home
    from sparkwheels.workflows.housekeeping.disk import disk_use

    home = Home.find()
    with console.progress("Measuring"):
        uses = disk_use(home)
    total = sum(use.bytes for use in uses)
    nearest = next(folder for folder in (home.root, *home.root.parents) if folder.exists())
    free = shutil.disk_usage(nearest).free
    rows = [(console.size(use.bytes), use.holds, use.place, use.freed_by) for use in uses]
    return Outcome(
        {"bytes": total, "free": free, "parts": [asdict(use) for use in uses]},
        [
            console.table(("size", "what", "where", "freed by"), rows),
            f"{console.size(total)} in all; the disk of {home.root} has {console.size(free)} free.",
        ],
    )
