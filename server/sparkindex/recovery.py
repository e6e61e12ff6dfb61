"""Work out a profile's state from the rest of the store, when both copies of it are lost."""

from sparkindex import names
from sparkindex.state import (
    FileRecord,
    Manifest,
    Promotion,
    ReleaseState,
    State,
    empty_state,
    now,
    pinned_hashes,
    wheel_hashes,
)


def rebuild_state(profile: str, manifests: list[Manifest], records: list[FileRecord]) -> State:
    """Return the releases and their promotions. Smoke results, mirrors and yanks are lost."""
    state = empty_state()
    by_name = {record["filename"]: record for record in records}
    unreleased = set(by_name)
    for manifest in manifests:
        unreleased -= {*wheel_hashes(manifest), *pinned_hashes(manifest["dependencies"])}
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
    # An upload's profile is not recorded elsewhere, so it cannot be listed. Keep prune from it.
    state["spared"] = sorted(
        filename for filename in unreleased if names.project_of(filename) != names.METAPACKAGE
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
