"""Copy a release's locked dependencies from the vault to the index."""

from collections.abc import Sequence

from sparkwheels.core.release import Release
from sparkwheels.index.connection import connect
from sparkwheels.sources import Vault
from sparkwheels.workflows.exports.dependencies import wanted_files


def mirror(vault: Vault, release: Release, other_pythons: Sequence[str]) -> dict[str, int]:
    """Mirror the dependencies, and return the size of each file by its name."""
    wanted = wanted_files(release, [release.python, *other_pythons])
    vault.fetch_all(wanted)
    hashes = {vault.file(file): file.sha256 for file in wanted}
    with connect(vault.home) as index:
        index.mirror(release, hashes)
    return {path.name: path.stat().st_size for path in hashes}
