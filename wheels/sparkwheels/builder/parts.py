"""The compiled parts that a host keeps. None is used unless it matches its checksum."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparkwheels.scripts.keep_part import checksum_marker, record_checksum
from sparkwheels.util import console, files


def verify(part: Path) -> bool:
    """Say whether a part is kept and intact. Any other file in its place is deleted."""
    if not part.exists():
        return False
    marker = checksum_marker(part, part)
    if not marker.exists():
        console.warn(f"the kept part {part.name} fails its checksum, and will be made again")
        part.unlink(missing_ok=True)
        return False
    for used in (part, marker, marker.parent):
        used.touch()  # Pruning goes by the time of last use.
    return True


@contextmanager
def keeping(part: Path) -> Iterator[Path]:
    """Yield an unused name. The file written there becomes the part, if the block succeeds."""
    with files.atomic(part) as partial:
        yield partial
        record_checksum(part, partial)
