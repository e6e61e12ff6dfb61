import shutil
from dataclasses import asdict
from pathlib import Path

from sparkwheels.cli.command import Outcome, command
from sparkwheels.core.home import Home
from sparkwheels.util import console


@command("wheels.disk")
def disk() -> Outcome:
    """Say where the disk went, images and volumes included, and what frees each part."""
    from sparkwheels.workflows.housekeeping.disk import disk_use

    home = Home.find()
    with console.progress("Measuring"):
        uses = disk_use(home)
    total = sum(use.bytes for use in uses)
    nearest = next(folder for folder in (home.root, *home.root.parents) if folder.exists())
    free = shutil.disk_usage(nearest).free
    rows = [
        (console.size(use.bytes), f"{use.holds}, in {_short(use.place, home.root)}", use.freed_by)
        for use in uses
    ]
    return Outcome(
        {"bytes": total, "free": free, "parts": [asdict(use) for use in uses]},
        [
            console.table(("size", "what", "freed by"), rows),
            f"{console.size(total)} in all. The home is {home.root}, and its disk has "
            f"{console.size(free)} free.",
        ],
    )


def _short(place: str, home: Path) -> str:
    """Name a folder of the home by its path inside that."""
    return "the home" if place == str(home) else place.removeprefix(f"{home}/")
