"""Copy a release's locked dependencies from the vault to the index."""

from collections.abc import Sequence

from sparkwheels.core.platforms import PYTHONS
from sparkwheels.core.release import Release
from sparkwheels.index.connection import connect
from sparkwheels.sources import Vault, select_wheels
from sparkwheels.util.errors import BadInput, suggest


def mirror(vault: Vault, release: Release, other_pythons: Sequence[str]) -> dict[str, int]:
    """Mirror the dependencies, and return the size of each file by its name."""
    for python in other_pythons:
        if python not in PYTHONS:
            raise BadInput(f"locks do not cover Python {python!r}", suggest("", PYTHONS))
    wanted = dict.fromkeys(
        file
        for python in (release.python, *other_pythons)
        for file in select_wheels(release.dependencies, release.cpu, python)
    )
    vault.fetch_all(wanted)
    paths = [vault.file(file) for file in wanted]
    with connect(vault.home) as index:
        index.mirror(release, paths)
    return {path.name: path.stat().st_size for path in paths}
