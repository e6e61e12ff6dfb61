"""Keep an unattended upgrade from bringing back what the user has rolled back."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Literal

from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.index import catalogue
from sparkwheels.util import files
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import Frozen


class WheelIdentity(Frozen):
    key: str
    code: str  # Its version, source and patches. A new torch changes the key, but not this.


class ReleaseSummary(Frozen):
    """What tells one release from another. It is kept after the release itself is pruned."""

    format: Literal[1] = 1
    wheels: dict[str, WheelIdentity]
    dependencies: frozenset[str]


def remember(home: Home, release: Release) -> None:
    files.write_text(_summary_file(home, release.id), _summarise(release).model_dump_json())


def refuse_if_rolled_back(home: Home, release: Release, live: Release) -> None:
    """Fail if the release holds something that a rollback removed, and that is not live again."""
    new, current = _summarise(release), _summarise(live)
    for bad_id, bad, restored in _rollbacks(home, release):
        held = withdrawn_in(new, bad, restored) - withdrawn_in(current, bad, restored)
        if held or bad_id == release.id:
            what = f"the {' and '.join(sorted(held))} of " if held else ""
            raise Failure(
                f"the pins still lead to {what}release {bad_id}, which was rolled back",
                "A later run will try what comes after it. To have it again, run wheels.all.",
            )


def withdrawn_in(
    release: ReleaseSummary, bad: ReleaseSummary, restored: ReleaseSummary
) -> set[str]:
    """Name what a rollback from `bad` to `restored` removed, and `release` has."""
    changed = {name for name, wheel in bad.wheels.items() if wheel != restored.wheels.get(name)}
    found = set()
    for name in changed & release.wheels.keys():
        wheel, before = bad.wheels[name], restored.wheels.get(name)
        had_new_code = not before or before.code != wheel.code
        is_same_code = release.wheels[name].code == wheel.code
        if release.wheels[name].key == wheel.key or (had_new_code and is_same_code):
            found.add(name)
    # Some dependencies change daily. Blame them only if no wheel changed, and only as a whole set.
    added = bad.dependencies - restored.dependencies
    if not changed and added and added <= release.dependencies:
        found.add("dependencies")
    return found


def _rollbacks(
    home: Home, release: Release
) -> Iterator[tuple[str, ReleaseSummary, ReleaseSummary]]:
    """Yield each rollback: the withdrawn release's id and summary, and the restored one's."""
    with catalogue.reading(home) as store:
        history = store.state(release.profile)["history"]
    for before, entry in pairwise(each for each in history if each["cpu"] == release.cpu):
        if entry["action"] == "rollback":
            bad, restored = (
                _summary_of(home, release, each["release"]) for each in (before, entry)
            )
            if bad and restored:
                yield before["release"], bad, restored


def _summary_of(home: Home, like: Release, release_id: str) -> ReleaseSummary | None:
    """Return the summary of another release of `like`'s profile, unless nothing is left of it."""
    if summary := ReleaseSummary.read_if_sound(_summary_file(home, release_id)):
        return summary
    if not index.release_state(home, like.profile, release_id):
        return None
    release = index.find_release(home, like.profile, like.cpu, release_id)
    remember(home, release)
    return _summarise(release)


def _summarise(release: Release) -> ReleaseSummary:
    wheels = {
        w.name: WheelIdentity(
            key=w.key, code=" ".join([w.version.partition("+")[0], w.source, *w.patches])
        )
        for w in release.wheels
    }
    dependencies = frozenset(f"{pin.name}=={pin.version}" for pin in release.dependencies)
    return ReleaseSummary(wheels=wheels, dependencies=dependencies)


def _summary_file(home: Home, release_id: str) -> Path:
    return home.root / "run/releases" / f"{release_id}.json"
