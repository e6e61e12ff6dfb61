"""Which stored files a release is made of, even if its manifest is lost."""

from collections.abc import Mapping

from sparkindex import names
from sparkindex.state import State, pinned_hashes, wheel_hashes
from sparkindex.store import Store

ExpectedHashes = Mapping[str, str | None]
"""File names, each with the sha256 that it must have, or None if no manifest gives one."""


def wheels_of(store: Store, state: State, profile: str, release: str) -> ExpectedHashes:
    """Return the release's own wheels."""
    if manifest := store.readable_manifest(profile, release):
        return wheel_hashes(manifest)
    return dict.fromkeys(_wheels_pinned_by_metapackage(store, state, release))


def metapackages_of(state: State, release: str) -> dict[str, int]:
    """Return the metapackages that a page may list for the release, with their serial numbers."""
    promotions = [entry for entry in state["history"] if entry["release"] == release]
    staged = state["releases"][release]["metapackage"]
    return {staged: 0} | {entry["metapackage"]: entry["serial"] for entry in promotions}


def files_of(store: Store, state: State, profile: str, release: str) -> ExpectedHashes:
    """Return every stored file that the release needs."""
    manifest = store.readable_manifest(profile, release)
    locked = pinned_hashes(manifest["dependencies"]) if manifest else {}
    return {
        **wheels_of(store, state, profile, release),
        **{name: locked.get(name) for name in state["releases"][release]["mirror"]},
        **dict.fromkeys(metapackages_of(state, release)),
    }


def _wheels_pinned_by_metapackage(store: Store, state: State, release: str) -> list[str]:
    from packaging.metadata import parse_email
    from packaging.requirements import Requirement

    record = store.record(state["releases"][release]["metapackage"])
    if not record or not store.holds(record):
        return []
    metadata, _ = parse_email(store.metadata_path(record["sha256"]).read_bytes())
    return [
        wheel["filename"]
        for pin in map(Requirement, metadata.get("requires_dist", []))
        if pin.name in state["claimed"]
        for wheel in store.all_records(names.project_name(pin.name))
        if pin.specifier.contains(wheel["version"], prereleases=True)
    ]
