"""Find what the store has lost, and repair what can be made again from the store itself."""

import shutil
from contextlib import suppress
from typing import Literal, TypedDict

from sparkindex.contents import ExpectedHashes, files_of, metapackages_of
from sparkindex.disk import is_intact
from sparkindex.errors import Refused
from sparkindex.state import State, is_manifest, is_state
from sparkindex.store import Store, read_json


class Damage(TypedDict):
    """A file that something needs, and that is missing or damaged."""

    kind: Literal["state", "manifest", "file"]
    name: str
    sha256: str | None  # Of a good copy, where that is known.
    profile: str
    release: str | None


def in_store(store: Store) -> list[Damage]:
    found = []
    for profile in store.profiles():
        state = store.state(profile)
        if not has_sound_state(store, profile):
            found.append(
                Damage(kind="state", name="state.json", sha256=None, profile=profile, release=None)
            )
        for release in state["releases"]:
            found += in_release(store, state, profile, release)
        found += _in_files(store, dict.fromkeys(state["loose"]), profile, release=None)
    return found


def in_release(store: Store, state: State, profile: str, release: str) -> list[Damage]:
    found = _in_files(store, files_of(store, state, profile, release), profile, release)
    path = store.manifest_path(profile, release)
    if not read_json(path, is_manifest):
        found.append(
            Damage(kind="manifest", name=path.name, sha256=None, profile=profile, release=release)
        )
    return found


def has_sound_state(store: Store, profile: str) -> bool:
    return bool(read_json(store.state_path(profile), is_state))


def repair(store: Store) -> None:
    """Repair everything that needs no copy from elsewhere."""
    for profile in store.profiles():
        with store.changing(profile) as state:  # Leaving this block rewrites a damaged state.
            for release in state["releases"]:
                repair_release(store, state, profile, release)
            _restore_records(store, dict.fromkeys(state["loose"]))


def repair_release(store: Store, state: State, profile: str, release: str) -> None:
    """Restore a release's manifest from its copy, and its metapackages and records."""
    from sparkindex import metapackage

    if manifest := store.readable_manifest(profile, release):
        store.write_with_copy(store.manifest_path(profile, release), manifest)
        serials = metapackages_of(state, release)
        for filename in _lost(store, dict.fromkeys(serials)):
            metapackage.publish(store, manifest, serials[filename])
    _restore_records(store, files_of(store, state, profile, release))


def _restore_records(store: Store, files: ExpectedHashes) -> None:
    """Store again each file whose bytes are intact, but whose record or metadata is not."""
    from sparkindex.distribution import add_distribution

    for filename, sha256 in _lost(store, files).items():
        if sha256 and is_intact(path := store.blob_path(sha256), sha256):
            with store.incoming() as incoming, path.open("rb") as file:
                shutil.copyfileobj(file, incoming)
                with suppress(Refused):  # Other bytes have taken the name. It stays reported.
                    add_distribution(store, filename, incoming)


def _in_files(
    store: Store, files: ExpectedHashes, profile: str, release: str | None
) -> list[Damage]:
    return [
        Damage(kind="file", name=filename, sha256=sha256, profile=profile, release=release)
        for filename, sha256 in _lost(store, files).items()
    ]


def _lost(store: Store, files: ExpectedHashes) -> ExpectedHashes:
    """Return the files that are not stored intact, with the sha256 of a good copy if known."""
    lost: dict[str, str | None] = {}
    for filename, expected in files.items():
        record = store.record(filename)
        if record is None or expected not in (None, record["sha256"]):
            lost[filename] = expected
        elif not store.holds(record):
            lost[filename] = record["sha256"]
    return lost
