"""What one simple URL shows: a profile's promoted releases and uploads, or one kept release."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from sparkindex import names
from sparkindex.contents import wheels_of
from sparkindex.errors import Missing
from sparkindex.manifest import locked_dependencies
from sparkindex.state import FileRecord, State, kept_release, live
from sparkindex.store import Store


class IndexListing:
    def __init__(self, store: Store, profile: str, release: str | None) -> None:
        state = store.state(profile)
        if release is None:
            shown = {entry["release"]: entry["metapackage"] for entry in live(state).values()}
        else:
            shown = {release: kept_release(state, profile, release)["metapackage"]}
        self.profile = profile
        self.releases = shown  # Each one's metapackage, by its id.
        self.yanked = state["yanked"]
        self._store = store
        self._records: dict[str, list[FileRecord]] = {}
        self._filenames: dict[str, set[str]] = defaultdict(set)
        self._reserved = {
            names.METAPACKAGE,
            *state["claimed"],
            *map(names.project_of, state["loose"]),
        }
        self._add_releases(state, loose=state["loose"] if release is None else [])

    def projects(self) -> list[str]:
        return sorted(self._filenames)

    def files(self, project: str) -> list[FileRecord]:
        if project in self._filenames and project not in self._records:
            records = map(self._store.record, sorted(self._filenames[project]))
            self._records[project] = [record for record in records if record]
        return self._records.get(project, [])

    def is_reserved(self, project: str) -> bool:
        """Whether this name must never be redirected to the public package."""
        return project in self._reserved or project in self._filenames

    def _add_releases(self, state: State, loose: list[str]) -> None:
        owned: set[str] = set()
        mirrored: set[str] = set()
        upstream: set[str] = set()  # Dependencies that some release takes from upstream.
        for release, metapackage in self.releases.items():
            kept = state["releases"][release]
            wheels = wheels_of(self._store, state, self.profile, release)
            self._add_files([metapackage, *wheels])
            owned.update(map(names.project_of, wheels))
            manifest = self._store.readable_manifest(self.profile, release)
            mirrored.update(kept["mirror"])
            if manifest and not kept["mirrored"]:
                wanted = {names.project_name(pin["name"]) for pin in locked_dependencies(manifest)}
                upstream |= wanted - set(map(names.project_of, kept["mirror"]))
        self._add_files(name for name in loose if names.project_of(name) not in owned)
        # A name is either listed or redirected. If one CPU's release still needs the redirect, the
        # other CPU's mirrored files stay unlisted.
        redirected = upstream - set(self._filenames)
        self._add_files(name for name in mirrored if names.project_of(name) not in redirected)
        # A release that locks the public package needs it, whatever other releases build.
        self._reserved -= redirected

    def _add_files(self, filenames: Iterable[str]) -> None:
        for filename in filenames:
            self._filenames[names.project_of(filename)].add(filename)


def current(store: Store, profile: str, release: str | None) -> IndexListing:
    """Return the current listing. It is cached until the store is written to."""
    state_path = store.state_path(profile)
    if not state_path.parent.exists():
        # Do not redirect: no build has claimed this profile's names yet.
        raise Missing(f"there is no profile {profile} on this index yet")
    # Every write passes through incoming/, including a repair that leaves the state as it is.
    version = _version_of(state_path), _version_of(store.root / "incoming")
    return _listing(store, profile, release, version)


def _version_of(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_ino, status.st_mtime_ns, status.st_size


@lru_cache(maxsize=32)
def _listing(store: Store, profile: str, release: str | None, _version: object) -> IndexListing:
    return IndexListing(store, profile, release)
