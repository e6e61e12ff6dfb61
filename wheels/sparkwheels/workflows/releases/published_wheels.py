"""Get the exact files that a release has published."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.util import files


@contextmanager
def wheels_of(home: Home, release: Release) -> Iterator[list[Path]]:
    """Yield each wheel's path: this host's copy if its hash matches, or else a download."""
    paths = {wheel: home.wheels / wheel.key / wheel.filename for wheel in release.wheels}
    absent = [
        w for w, path in paths.items() if not path.is_file() or files.sha256(path) != w.sha256
    ]
    with home.scratch("audit") as directory:
        if absent:
            with index.connect(home) as server:
                for wheel in absent:
                    paths[wheel] = Path(directory, wheel.filename)
                    found = index.Found(wheel.filename, wheel.version, wheel.sha256, wheel.size)
                    server.download(found, paths[wheel])
        yield list(paths.values())
