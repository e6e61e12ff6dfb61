"""Get the exact files that a release has published."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.release import Wheel
from sparkwheels.util import files


def stored_path(home: Home, wheel: Wheel) -> Path:
    return home.wheels / wheel.key / wheel.filename


def is_stored(home: Home, wheel: Wheel) -> bool:
    """Whether this host has the very bytes that were published. Another build's may differ."""
    path = stored_path(home, wheel)
    return path.is_file() and files.sha256(path) == wheel.sha256


@contextmanager
def wheel_files(home: Home, wheels: Sequence[Wheel]) -> Iterator[list[Path]]:
    """Yield each wheel's path: this host's copy if its hash matches, or else a download."""
    paths = {wheel: stored_path(home, wheel) for wheel in wheels}
    with home.scratch("wheels") as folder:
        if absent := [wheel for wheel in wheels if not is_stored(home, wheel)]:
            with index.connect(home) as client:
                for wheel in absent:
                    paths[wheel] = folder / wheel.filename
                    client.download(wheel, paths[wheel])
        yield list(paths.values())
