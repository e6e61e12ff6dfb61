"""Hash every file on the index, and repair what is damaged from this host's good copies."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sparkindex.damage import Damage
from sparkwheels.core.home import Home
from sparkwheels.index import Index, NameTaken, connect
from sparkwheels.sources import Vault
from sparkwheels.util import console, files


@dataclass(frozen=True)
class Verification:
    checked: int  # The number of files.
    repaired: list[Damage]
    remaining: list[Damage]


def verify_index(home: Home, repair: bool) -> Verification:
    with home.in_use(), connect(home) as index:
        checked = _rehash_all(index)
        found = remaining = index.damage()
        if found and repair:
            index.repair()
            _upload_good_copies(home, index)
            remaining = index.damage()
    still_damaged = {(each["profile"], each["name"]) for each in remaining}
    repaired = [each for each in found if (each["profile"], each["name"]) not in still_damaged]
    return Verification(checked, repaired, remaining)


def _rehash_all(index: Index) -> int:
    records = index.all_records()
    total, done = sum(record["size"] for record in records), 0
    with console.progress("Hashing the index's files", "bytes") as report:
        for record in records:
            index.rehash(record["filename"], record["sha256"])
            done += record["size"]
            report(done, total)
    return len(records)


def _upload_good_copies(home: Home, index: Index) -> None:
    wanted = {each["name"]: each["sha256"] for each in index.damage() if each["kind"] == "file"}
    for filename, sha256 in wanted.items():
        for path in _copies(home, filename):
            if sha256 and files.sha256(path) == sha256:
                try:
                    index.store(path, sha256)
                except NameTaken:
                    console.warn(f"another build of {filename} has taken the lost one's place")
                break


def _copies(home: Home, filename: str) -> Iterator[Path]:
    """Yield the files of this name among this host's finished wheels, and in its vault."""
    for root in (home.wheels, Vault(home, offline=True).downloads.root):
        yield from (path for folder in root.glob("*/") if (path := folder / filename).is_file())
