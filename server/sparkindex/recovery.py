"""Work out a profile's state from the rest of the store, when both copies of it are lost."""

from sparkindex import names
from sparkindex.state import (
    FileRecord,
    Manifest,
    Promotion,
    ReleaseState,
    State,
    all_wheels,
    empty_state,
    now,
)


def rebuild_state(profile: str, manifests: list[Manifest], records: list[FileRecord]) -> State:
    """Return the releases and their promotions. Smoke results, mirrors and yanks are lost."""
    state = empty_state()
    by_name = {record["filename"]: record for record in records}
    for manifest in manifests:
        if manifest["profile"] != profile:
            continue
        staged = names.metapackage_filename(manifest, serial=0)
        state["releases"][manifest["id"]] = ReleaseState(
            cpu=manifest["cpu"],
            created=by_name[staged]["uploaded"] if staged in by_name else now(),
            metapackage=staged,
            smoke=None,
            mirror=[],
            mirrored=False,
        )
        state["history"] += _promotions(manifest, records)
        own = (names.project_name(wheel["name"]) for wheel in manifest["wheels"])
        state["claimed"] = sorted({*state["claimed"], *own})
    state["history"].sort(key=lambda promotion: promotion["serial"])
    # Nothing says which profile an upload was for. It cannot be listed, but it must not be pruned.
    state["spared"] = sorted(
        filename
        for filename in by_name.keys() - _files_named_by(manifests)
        if names.project_of(filename) != names.METAPACKAGE
    )
    return state


def _promotions(manifest: Manifest, records: list[FileRecord]) -> list[Promotion]:
    """Return a release's promotions, each of which left a metapackage with its serial number."""
    promotions = []
    for record in records:
        serial = names.parse_filename(record["filename"])[1].major
        if serial and record["filename"] == names.metapackage_filename(manifest, serial):
            promotions.append(
                Promotion(
                    action="promote",
                    release=manifest["id"],
                    cpu=manifest["cpu"],
                    time=record["uploaded"],
                    serial=serial,
                    metapackage=record["filename"],
                )
            )
    return promotions


def _files_named_by(manifests: list[Manifest]) -> set[str]:
    filenames: set[str] = set()
    for manifest in manifests:
        filenames.update(wheel["filename"] for wheel in all_wheels(manifest))
        filenames.update(name for pin in manifest["dependencies"] for name in pin["files"])
    return filenames
