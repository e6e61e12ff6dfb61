"""The changes that can be made to a profile. Each is atomic."""

import time
from collections.abc import Iterable
from dataclasses import asdict
from http import HTTPStatus
from typing import Any, Literal

from sparkindex import damage, metapackage, names
from sparkindex.contents import files_of, wheels_of
from sparkindex.disk import Incoming
from sparkindex.distribution import add_distribution
from sparkindex.errors import DamagedManifest, Missing, NameConflict, Overtaken, Refused
from sparkindex.manifest import built_projects, locked_dependencies, locked_files, validate
from sparkindex.state import (
    GPU_DEPTHS,
    SMOKE_DEPTHS,
    GpuRun,
    Manifest,
    Promotion,
    ReleaseState,
    Speed,
    State,
    kept_release,
    live,
    next_serial,
    now,
    rollback_order,
    standing,
    wheel_hashes,
)
from sparkindex.store import Store


def claim(store: Store, profile: str, projects: list[str]) -> None:
    """Keep these names from ever being redirected upstream."""
    with store.changing(profile) as state:
        _claim(state, map(names.project_name, projects))


def stage(store: Store, profile: str, manifest: Manifest) -> None:
    """Give a release its own URL, or repair the one that has it. Its wheels must be stored."""
    validate(manifest, profile)
    release = manifest["id"]
    with store.changing(profile) as state:
        _require_stored(store, wheel_hashes(manifest))
        path = store.manifest_path(profile, release)
        if release in state["releases"]:
            first = store.readable_manifest(profile, release) or manifest
            if _content_identity(first) != _content_identity(manifest):
                raise NameConflict(f"release {release} already exists, with other content")
            store.write_with_copy(path, first)
            damage.repair_release(store, state, profile, release)
            return
        store.write_with_copy(path, manifest)
        _claim(state, built_projects(manifest))
        state["releases"][release] = ReleaseState(
            cpu=manifest["cpu"],
            created=now(),
            # Serial 0 sorts below every promotion, so a host that tried it can still upgrade.
            metapackage=metapackage.publish(store, manifest, serial=0),
            smoke=None,
            mirror=_inherited_mirror(store, state, manifest),
            mirrored=False,
        )


def smoke(
    store: Store,
    profile: str,
    release: str,
    result: dict[str, Any],
    gpu: str = "",
    driver: str = "",
) -> None:
    """Record a passed smoke test, unless a deeper one is on record, and the GPU that it used."""
    if result.get("depth") not in SMOKE_DEPTHS:
        raise Refused(f"a smoke result's depth is one of {', '.join(SMOKE_DEPTHS)}")
    with store.changing(profile) as state:
        kept = kept_release(state, profile, release)
        depth = SMOKE_DEPTHS.index
        if not kept["smoke"] or depth(result["depth"]) >= depth(kept["smoke"]["depth"]):
            kept["smoke"] = result
        if gpu and result["depth"] in GPU_DEPTHS:
            runs = [*kept.get("gpus", []), GpuRun(gpu=gpu, driver=driver, depth=result["depth"])]
            runs.sort(key=lambda run: depth(run["depth"]))
            deepest = {(run["gpu"], run["driver"]): run for run in runs}
            kept["gpus"] = list(deepest.values())


def speed(store: Store, profile: str, release: str, model: str, measured: Speed) -> None:
    """Record how fast a release served a model, in place of any earlier figures."""
    with store.changing(profile) as state:
        kept_release(state, profile, release).setdefault("speeds", {})[model] = asdict(measured)


def promote(store: Store, profile: str, release: str, age: float | None = None) -> Promotion:
    """Make a release live, unless the live one came from a build that began later.

    `age` is the seconds since this release's build began, so hosts need not agree on the time.
    """
    with store.changing(profile) as state:
        cpu = kept_release(state, profile, release)["cpu"]
        is_live = standing(state, release) == "promoted"
        clock = time.time()
        started = clock - (age or 0)
        live_started = state.get("build_started", {}).get(cpu, 0)
        # Ignore a stored time that lies in the future: the clock was set back since.
        is_older = started < live_started <= clock
        if is_older and not is_live:
            raise Overtaken(
                f"release {live(state)[cpu]['release']} was promoted from a later build, or by a "
                f"rollback, while release {release} was being built"
            )
        if not is_live or (age is not None and not is_older):
            state.setdefault("build_started", {})[cpu] = started
        return _make_live(store, state, profile, release, "promote")


def rollback(store: Store, profile: str, cpu: str, release: str = "") -> Promotion:
    """Promote the release before this CPU's current one, or else the one given."""
    with store.changing(profile) as state:
        target = release or _previous_readable(store, state, profile, cpu)
        is_proved = bool(kept_release(state, profile, target)["smoke"])
        if not is_proved and standing(state, target) == "staged":
            raise Refused(f"release {target} has never passed a smoke test")
        promotion = _make_live(store, state, profile, target, "rollback")
        state.setdefault("build_started", {})[promotion["cpu"]] = time.time()
        return promotion


def mirror(store: Store, profile: str, release: str, files: list[str]) -> None:
    """Serve a release's dependencies from these stored files."""
    with store.changing(profile) as state:
        kept = kept_release(state, profile, release)
        hashes = locked_files(store.manifest(profile, release))
        if unlocked := sorted(set(files) - set(hashes)):
            raise Refused(f"release {release} does not lock {', '.join(unlocked)}")
        _require_stored(store, {filename: hashes[filename] for filename in files})
        kept["mirror"] = sorted({*kept["mirror"], *files})
        kept["mirrored"] = True


def yank(store: Store, profile: str, filename: str, reason: str, undo: bool) -> None:
    with store.changing(profile) as state:
        listed = {*state["loose"], *state["yanked"]}
        for release in state["releases"]:
            listed.update(files_of(store, state, profile, release))
        if filename not in listed:
            raise Missing(f"profile {profile} has no file {filename}")
        if undo:
            state["yanked"].pop(filename, None)
        else:
            state["yanked"][filename] = reason


def add_loose(store: Store, profile: str, filename: str, incoming: Incoming) -> None:
    """Store a file that belongs to no release, and list it at once."""
    _check_loose(store, store.state(profile), profile, filename)
    # Hosts may have locked this file's hash, so keep its name even if the file is lost.
    if (first := store.record(filename)) and first["sha256"] != incoming.sha256:
        raise NameConflict(f"{filename} already exists, with other content")
    record = add_distribution(store, filename, incoming)
    with store.changing(profile) as state:
        _check_loose(store, state, profile, filename)  # A release may have come in between.
        _require_stored(store, {filename: record["sha256"]})
        state["loose"] = sorted({*state["loose"], record["filename"]})


def _check_loose(store: Store, state: State, profile: str, filename: str) -> None:
    """Refuse an upload that has the name of a release's wheel, or would hide a dependency."""
    project = names.project_of(filename)
    owned = {
        names.project_of(wheel)
        for release in state["releases"]
        for wheel in wheels_of(store, state, profile, release)
    }
    if project == names.METAPACKAGE or project in owned:
        raise Refused(
            f"{project} belongs to the releases of profile {profile}; build it with wheels.all",
            HTTPStatus.FORBIDDEN,
        )
    loose = [*state["loose"], filename]
    for promotion in live(state).values():
        _require_pins_visible(store, state, profile, promotion["release"], loose)


def _previous_readable(store: Store, state: State, profile: str, cpu: str) -> str:
    earlier = rollback_order(state, cpu)[1:]
    for release in earlier:
        if store.readable_manifest(profile, release):
            return release
    if earlier:
        raise DamagedManifest(profile, earlier[0])
    raise Missing(f"profile {profile} has no earlier release for {cpu}")


def _make_live(
    store: Store, state: State, profile: str, release: str, action: Literal["promote", "rollback"]
) -> Promotion:
    kept = kept_release(state, profile, release)
    damage.repair_release(store, state, profile, release)
    if standing(state, release) == "promoted":
        return live(state)[kept["cpu"]]
    manifest = store.manifest(profile, release)
    _require_stored(store, wheel_hashes(manifest))
    _require_pins_visible(store, state, profile, release, state["loose"])
    serial = next_serial(entry["serial"] for entry in state["history"])
    promotion = Promotion(
        action=action,
        release=release,
        cpu=kept["cpu"],
        time=now(),
        serial=serial,
        metapackage=metapackage.publish(store, manifest, serial),
    )
    state["history"].append(promotion)
    state["releases"][release] = state["releases"].pop(release)  # It is the newest now.
    return promotion


def _require_pins_visible(
    store: Store, state: State, profile: str, release: str, loose: list[str]
) -> None:
    """Refuse if an upload would hide a locked version, since uploaded names are not redirected."""
    uploaded = set(map(names.project_of, loose))
    stored = {*loose, *state["releases"][release]["mirror"]}
    manifest = store.readable_manifest(profile, release)
    for pin in locked_dependencies(manifest) if manifest else []:
        if names.project_name(pin["name"]) in uploaded and stored.isdisjoint(pin["files"]):
            raise Refused(
                f"an upload named {pin['name']} would hide version {pin['version']}, which release "
                f"{release} needs; first run index.mirror --profile {profile} --release {release}",
                HTTPStatus.FORBIDDEN,
            )


def _inherited_mirror(store: Store, state: State, manifest: Manifest) -> list[str]:
    """Return the files mirrored for earlier releases that this release locks too."""
    wanted = locked_files(manifest).items()
    files: set[str] = set()
    for release, kept in state["releases"].items():
        if kept["mirror"] and kept["cpu"] == manifest["cpu"]:
            other = store.readable_manifest(manifest["profile"], release)
            if other and other.get("python") == manifest.get("python"):
                shared = wanted & locked_files(other).items()
                files |= {filename for filename, _ in shared} & set(kept["mirror"])
    return sorted(files)


def _claim(state: State, projects: Iterable[str]) -> None:
    state["claimed"] = sorted({*state["claimed"], *projects})


def _content_identity(manifest: Manifest) -> tuple[object, ...]:
    return manifest["cpu"], set(wheel_hashes(manifest).values()), locked_files(manifest)


def _require_stored(store: Store, hashes: dict[str, str]) -> None:
    for filename, sha256 in hashes.items():
        record = store.record(filename)
        if not record:
            raise Refused(f"{filename} has not been uploaded")
        if not store.holds(record):
            raise Refused(f"{filename} is missing or damaged; run index.verify")
        if record["sha256"] != sha256:
            raise NameConflict(f"{filename} already exists, with other content")
