"""Look up and change releases. This host's store is used as files, so no server is started."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sparkindex import errors
from sparkindex.damage import Damage, in_release
from sparkindex.names import parse_filename
from sparkindex.state import Manifest, ReleaseState, Speed, State, live
from sparkindex.store import Store
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.index import address
from sparkwheels.index.client import Found, Index, first_match
from sparkwheels.index.errors import Superseded
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput, Failure, suggest


@dataclass(frozen=True)
class Pruned:
    sizes: dict[Path, int]  # The store's files that were freed, or would be.
    dropped: tuple[Release, ...]
    needed_keys: frozenset[str]  # Of the kept releases' wheels.


class OwnIndex(Store):
    """This host's store, with those methods of `Index` that need no server."""

    def __init__(self, home: Home) -> None:
        super().__init__(home.index, report_wait=console.say)

    def damage(self, release: Release) -> list[Damage]:
        return in_release(self, self.state(release.profile), release.profile, release.id)

    def change(self, profile: str, change: str, **arguments: object) -> Any:
        from sparkindex import releases  # Slow to import, and a run with nothing to do only reads.

        return getattr(releases, change)(self, profile, **arguments)


@contextmanager
def reading(home: Home) -> Iterator[OwnIndex | Index]:
    """Yield the remote index if the environment names one, or else this host's store."""
    with _refusals_as_failures():
        yield Index(address.remote()) if address.is_remote() else OwnIndex(home)


def claim(home: Home, profile: str, names: list[str]) -> None:
    """Keep these names from being redirected upstream, also while they are being built."""
    with reading(home) as index:
        index.change(profile, "claim", projects=names)


def promote(home: Home, release: Release, age: float | None = None) -> None:
    """Make a release live. Given the seconds since its build began, it may be `Superseded`."""
    with reading(home) as index:
        index.change(release.profile, "promote", release=release.id, age=age)


def promoted(home: Home, profile: str, cpu: str) -> Release | None:
    """Return the profile's live release for this CPU, if it has one whose manifest is readable."""
    with reading(home) as index:
        manifest = index.promoted(profile, cpu)
    return as_release(manifest) if manifest else None


def find_wheel(home: Home, name: str, key: str, cpu: str) -> Found | None:
    """Return the index's intact wheel of this key, from any profile."""
    with reading(home) as index:
        return first_match(index.records(name), key, cpu)


def damaged_files(home: Home, release: Release) -> list[str]:
    """Return the files that staging the release again would restore. It rarely hashes any."""
    with reading(home) as index:
        state = index.state(release.profile)
        if release.id not in state["releases"]:
            return [wheel.filename for wheel in release.all_wheels]
        found = index.damage(release)
    mirrored = state["releases"][release.id]["mirror"]  # Only index.verify restores these.
    return [each["name"] for each in found if each["name"] not in mirrored]


def find_release(home: Home, profile: str, cpu: str, release_id: str = "") -> Release:
    """Return the release whose id begins with `release_id`, or by default the promoted one."""
    with reading(home) as index:
        state = index.state(profile)
        if release_id.strip():
            chosen = match_release(release_id, state["releases"], f"profile {profile}")
            return as_release(index.manifest(profile, chosen))
        if promotion := live(state).get(cpu):
            return as_release(index.manifest(profile, promotion["release"]))
        others = [name for name in index.profiles() if cpu in live(index.state(name))]
    hint = (
        f"Build one with `sparkwheels wheels.all --profile {profile}`; index.releases lists any "
        "that --release can name."
    )
    if others:
        hint = f"To use one that is built, add --profile {' or '.join(others)}.\n{hint}"
    raise BadInput(f"profile {profile} has no promoted release for {cpu}", hint)


def match_release(given: str, ids: Collection[str], owner: str) -> str:
    """Return the one id that begins with what the user gave. `owner` is for errors."""
    wanted = given.strip().lower()
    matches = [each for each in ids if each.startswith(wanted)]
    if len(matches) != 1:
        fault = f"several releases that begin with {wanted}" if matches else f"no release {wanted}"
        raise BadInput(f"{owner} has {fault}", suggest(wanted, matches or ids))
    return matches[0]


def release_state(home: Home, profile: str, release_id: str) -> ReleaseState | None:
    """Return what the index has recorded about a release since it was staged."""
    with reading(home) as index:
        return index.state(profile)["releases"].get(release_id)


def smoke_depth(home: Home, profile: str, release_id: str) -> str | None:
    """Return the depth of the deepest smoke test that this release has passed."""
    kept = release_state(home, profile, release_id)
    return kept["smoke"]["depth"] if kept and kept["smoke"] else None


def record_speed(home: Home, release: Release, model: str, speed: Speed) -> None:
    with reading(home) as index:
        index.change(release.profile, "speed", release=release.id, model=model, measured=speed)


def recorded_speeds(home: Home, release: Release) -> dict[str, Speed]:
    """Return how fast a release last served each model."""
    kept = release_state(home, release.profile, release.id)
    recorded = kept.get("speeds", {}) if kept else {}
    return {model: Speed(**fields) for model, fields in recorded.items()}


def definition_folder(home: Home, release: Release) -> Path:
    """Return where this host keeps the profile, lock and patches that a release was built from."""
    return home.root / "definitions" / release.profile / release.id


def known_state(index: OwnIndex | Index, profile: str) -> State:
    """Return a profile's state, or fail with a suggestion if there is no such profile."""
    if profile not in (profiles := index.profiles()):
        hint = suggest(profile, profiles) if profiles else "Build a release with wheels.all."
        raise BadInput(f"the index has no profile {profile!r}", hint)
    return index.state(profile)


def prune(home: Home, keep: int, dry_run: bool) -> Pruned:
    """Prune this host's store to each live release, `keep` earlier ones, and `keep` staged ones."""
    from sparkindex.prune import prune as prune_store

    with _refusals_as_failures():
        result = prune_store(OwnIndex(home), keep, dry_run)
    for profile in result.skipped_profiles:
        console.warn(f"profile {profile}'s state is damaged, so it is kept whole; run index.verify")
    dropped = []
    for manifest in result.dropped:
        with suppress(Failure):  # An unreadable manifest is dropped, but not reported.
            dropped.append(as_release(manifest))
    if not dry_run:
        for release in dropped:
            files.remove(definition_folder(home, release))
    return Pruned(result.sizes, tuple(dropped), frozenset(map(_key_of, result.kept_wheels)))


def as_release(manifest: Manifest) -> Release:
    try:
        return Release.model_validate(manifest)
    except ValidationError as error:
        raise Failure(
            f"release {manifest['id']} was made by another version of sparkwheels",
            "Install the same version on every host that builds.",
        ) from error


def _key_of(filename: str) -> str:
    """Return the key that ends a wheel's version. It is known even if the manifest is lost."""
    _, version = parse_filename(filename)
    return (version.local or "").rpartition(".")[2]


@contextmanager
def _refusals_as_failures() -> Iterator[None]:
    try:
        yield
    except errors.Overtaken as error:
        raise Superseded(str(error)) from error
    except errors.Refused as error:
        raise BadInput(str(error)) from error
