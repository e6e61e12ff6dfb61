"""Drop old releases, and delete the files that nothing needs any more."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sparkindex.contents import ExpectedHashes, files_of, wheels_of
from sparkindex.damage import has_sound_state
from sparkindex.disk import NO_ROOM
from sparkindex.state import (
    Manifest,
    State,
    is_artifact,
    is_record,
    newest_first,
    rollback_order,
    standing,
)
from sparkindex.store import Store, copy_of, read_json

DAY_SECONDS = 24 * 3600
UPLOAD_GRACE_SECONDS = 7 * DAY_SECONDS  # A build may upload long before it stages its release.
ARTIFACT_GRACE_SECONDS = DAY_SECONDS  # Another host's build may be using it now.


@dataclass
class PruneResult:
    sizes: dict[Path, int] = field(default_factory=dict)
    dropped: list[Manifest] = field(default_factory=list)  # The readable manifests only.
    kept_wheels: set[str] = field(default_factory=set)  # File names.
    skipped_profiles: list[str] = field(default_factory=list)  # Their state is damaged.


def prune(store: Store, keep: int, dry_run: bool) -> PruneResult:
    """For each profile and CPU, keep the live release, `keep` earlier ones, and `keep` staged."""
    result = PruneResult()
    if not store.root.exists():
        return result
    with store.locked():
        to_drop: list[tuple[str, str]] = []
        needed: dict[str, str | None] = {}
        released: set[str] = set()
        for profile in store.profiles():
            state = store.state(profile)
            if has_sound_state(store, profile):
                kept = _releases_to_keep(state, keep)
            else:
                kept = set(state["releases"])
                result.skipped_profiles.append(profile)
            needed |= dict.fromkeys([*state["loose"], *state.get("spared", [])])
            for release in state["releases"]:
                if release in kept:
                    needed |= files_of(store, state, profile, release)
                    result.kept_wheels.update(wheels_of(store, state, profile, release))
                else:
                    released.update(files_of(store, state, profile, release))
                    to_drop.append((profile, release))
        manifests = (store.readable_manifest(profile, release) for profile, release in to_drop)
        result.dropped = [manifest for manifest in manifests if manifest]
        paths = [
            *_manifest_files(store, to_drop),
            *_unneeded_files(store, needed, released),
            *store.abandoned(),
        ]
        result.sizes = {path: path.stat().st_size for path in paths}
        if not dry_run:
            _drop_and_delete(store, to_drop, paths)
    return result


def _releases_to_keep(state: State, keep: int) -> set[str]:
    kept: set[str] = set()
    for cpu in {release["cpu"] for release in state["releases"].values()}:
        own = [name for name in newest_first(state) if state["releases"][name]["cpu"] == cpu]
        staged = [name for name in own if standing(state, name) == "staged"]
        way_back = rollback_order(state, cpu)
        rolled_back_from = [name for name in own if name not in staged and name not in way_back]
        kept.update([*way_back, *rolled_back_from][: 1 + keep], staged[:keep])
    return kept


def _manifest_files(store: Store, releases: list[tuple[str, str]]) -> list[Path]:
    paths = [store.manifest_path(profile, release) for profile, release in releases]
    return [path for path in (*paths, *map(copy_of, paths)) if path.exists()]


def _unneeded_files(store: Store, needed: ExpectedHashes, released: set[str]) -> list[Path]:
    """Return the records that nothing needs, followed by the bytes that no other record names.

    The files of dropped releases, `released`, get no grace period.
    """
    needed_paths = set(map(store.record_path, needed))
    released_paths = set(map(store.record_path, released))
    records: list[Path] = []
    kept_hashes = {sha256 for sha256 in needed.values() if sha256}
    dropped_hashes: set[str] = set()
    for path in sorted([*store.root.glob("names/*/*.json"), *store.root.glob("artifacts/*.json")]):
        if path.parent == store.root / "artifacts":
            record, grace = read_json(path, is_artifact), ARTIFACT_GRACE_SECONDS
        else:
            record, grace = read_json(path, is_record), UPLOAD_GRACE_SECONDS
        fresh = time.time() - path.stat().st_mtime < grace
        wanted = path in needed_paths or (fresh and path not in released_paths)
        if not wanted:
            records.append(path)
        if record:
            (kept_hashes if wanted else dropped_hashes).add(record["sha256"])
    blobs = sorted(path for path in store.root.glob("files/*") if path.stem not in kept_hashes)
    if any(sha256 is None and not store.record(name) for name, sha256 in needed.items()):
        # A needed file has lost its record. Keep all unnamed bytes, since it may be among them.
        blobs = [path for path in blobs if path.stem in dropped_hashes]
    return [*records, *blobs]


def _drop_and_delete(store: Store, releases: list[tuple[str, str]], paths: list[Path]) -> None:
    """Drop the releases, and then delete the files. On a full disk, delete the large ones first."""
    try:
        _drop_from_state(store, releases)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        _delete(path for path in paths if path.parent.name in ("files", "incoming"))
        _drop_from_state(store, releases)
    _delete(paths)


def _drop_from_state(store: Store, releases: list[tuple[str, str]]) -> None:
    for profile, release in releases:
        with store.changing(profile) as state:
            state["releases"].pop(release, None)


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
