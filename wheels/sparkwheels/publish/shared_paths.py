"""Find packages that install different files under one path. The last one installed would win."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from sparkwheels.audit import Finding
from sparkwheels.util.console import listing
from sparkwheels.util.errors import Failure

# These folders of a wheel are installed into site-packages, like its top level.
_SITE_FOLDERS = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
_OTHER_FOLDERS = re.compile(r"^[^/]+\.data/")
# What projects leave at the top of a wheel by mistake. Nothing imports it once it is installed.
_STRAY = re.compile(
    r"(tests?|docs?|examples?|benchmarks?|__pycache__)/.*"
    r"|(build_backend|setup|conftest)\.py|(\.\./data/)?(LICEN[CS]E|README|NOTICE|COPYING)[^/]*"
)


def shared_path_findings(wheels: Mapping[str, Path]) -> Iterator[Finding]:
    """Yield a finding for each pair of packages that clash. `wheels` is by package name."""
    holders: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for name, wheel in wheels.items():
        for path, content in _installed_files(wheel):
            holders[path][name] = content
    clashes = defaultdict(list)
    for path, contents in holders.items():
        for one, other in combinations(sorted(contents), 2):
            if contents[one] != contents[other]:
                clashes[one, other].append(path)
    for (one, other), paths in sorted(clashes.items()):
        yield Finding(
            id=f"shared-path:{one}+{other}",
            message=f"{one} and {other} install different files as {listing(sorted(paths), 1)}, "
            "so a host would get a mixture of the two",
        )


def _installed_files(wheel: Path) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield each file's installed path, with its size and CRC. Nothing is decompressed."""
    try:
        with ZipFile(wheel) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
    except BadZipFile as error:
        raise Failure(
            f"{wheel} is not a wheel: {error}", "Delete it, and run this again."
        ) from None
    for member in members:
        path = _OTHER_FOLDERS.sub("../", _SITE_FOLDERS.sub("", member.filename))
        if not _STRAY.fullmatch(path):
            yield path, (member.file_size, member.CRC)
