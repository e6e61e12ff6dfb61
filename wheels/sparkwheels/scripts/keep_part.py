"""Put a finished file among the kept parts, with its checksum: keep_part.py FILE PART.

The checksum is the name of an empty file. Two builds can then keep the same part at once, and
whichever copy stays is valid.
"""

import hashlib
import os
import shutil
import sys
from pathlib import Path

CHECKSUMS = ".checksums"


def checksum_marker(part: Path, content: Path) -> Path:
    """Return the file whose existence says that `content` is an undamaged copy of `part`."""
    with content.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return part.parent / CHECKSUMS / f"{part.name}.{digest}"


def record_checksum(part: Path, content: Path) -> None:
    marker = checksum_marker(part, content)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()


def main(source: Path, part: Path) -> None:
    record_checksum(part, source)
    partial = part.with_name(f".{part.name}-{os.urandom(4).hex()}.partial")
    shutil.copy(source, partial)
    partial.replace(part)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
