"""The JSON documents in the store. Only `State` ever changes."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NotRequired, TypedDict

from sparkindex import names
from sparkindex.errors import Missing

GPU_DEPTHS = ("kernels", "serve")
SMOKE_DEPTHS = ("install", "load", *GPU_DEPTHS)

Manifest = dict[str, Any]
"""A release as its builder described it. `manifest.validate` says what the index relies on."""


class FileRecord(TypedDict):
    filename: str
    version: str
    sha256: str
    size: int
    requires_python: str | None
    metadata_sha256: str | None  # None for an sdist.
    uploaded: str


class Artifact(TypedDict):
    """Any file that build hosts pass to each other under a key."""

    sha256: str
    size: int


@dataclass(frozen=True)
class Speed:
    """How fast a release served one model, in tokens a second. Both are 0 if it gives no text."""

    prefill: float
    decode: float
    conditions: str  # A hash of the flags, nodes, GPUs and drivers. Compare only like with like.
    first_token: float = 0  # Seconds, or 0 if it was not measured.
    concurrent: float = 0  # The total for several clients, or 0 if it was not measured.


class GpuRun(TypedDict):
    """A GPU and driver on which a release has passed smoke, and how deep that went."""

    gpu: str
    driver: str
    depth: str


class ReleaseState(TypedDict):
    cpu: str
    created: str
    metapackage: str  # The file at the release's own URL.
    smoke: dict[str, Any] | None
    mirror: list[str]  # The stored files of its locked dependencies.
    mirrored: bool  # Whether `mirror` has every dependency.
    speeds: NotRequired[dict[str, dict[str, Any]]]  # The fields of a `Speed`, by model.
    gpus: NotRequired[list[GpuRun]]


class Promotion(TypedDict):
    action: Literal["promote", "rollback"]
    release: str
    cpu: str
    time: str
    serial: int
    metapackage: str


class State(TypedDict):
    """All that changes in a profile. It is one file, so that each change is one rename."""

    claimed: list[str]  # Projects that are never redirected upstream.
    loose: list[str]  # Files that were uploaded on their own, and belong to no release.
    yanked: dict[str, str]  # The reason, by file name.
    releases: dict[str, ReleaseState]  # In the order in which they were last staged or promoted.
    history: list[Promotion]
    build_started: NotRequired[dict[str, float]]  # For each CPU, when the live one's build began.
    spared: NotRequired[list[str]]  # Files that prune keeps, as a lost `loose` may have had them.


def empty_state() -> State:
    return State(claimed=[], loose=[], yanked={}, releases={}, history=[])


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


def next_serial(earlier: Iterable[int]) -> int:
    """Return the version of the next metapackage, which must be higher than all before it.

    It is the time, so that it still rises after a backup is restored. If the clock is behind, it
    is one more than the highest so far.
    """
    clock = int(f"{datetime.now(UTC):%Y%m%d%H%M%S}")
    return max([clock, *(serial + 1 for serial in earlier)])


def all_wheels(manifest: Manifest) -> list[dict[str, Any]]:
    """Return a release's own wheels, with those that it has for other Pythons."""
    return [*manifest["wheels"], *manifest.get("other_pythons", [])]


def wheel_hashes(manifest: Manifest) -> dict[str, str]:
    """Return the sha256 of each of those wheels, by file name."""
    return {wheel["filename"]: wheel["sha256"] for wheel in all_wheels(manifest)}


def pinned_hashes(pins: Iterable[dict[str, Any]]) -> dict[str, str]:
    """Return the sha256 of each file of these dependencies, by file name."""
    return {filename: sha256 for pin in pins for filename, sha256 in pin["files"].items()}


def kept_release(state: State, profile: str, release: str) -> ReleaseState:
    if release not in state["releases"]:
        raise Missing(f"profile {profile} has no release {release}")
    return state["releases"][release]


def live(state: State) -> dict[str, Promotion]:
    """Return the latest promotion for each CPU."""
    return {promotion["cpu"]: promotion for promotion in state["history"]}


def newest_first(state: State) -> list[str]:
    """Return the ids of the kept releases, by when each was last staged or promoted."""
    return list(reversed(state["releases"]))


def standing(state: State, release: str) -> str:
    """Return "promoted" if the release is live, "kept" if it once was, and otherwise "staged"."""
    if any(entry["release"] == release for entry in live(state).values()):
        return "promoted"
    return "kept" if any(entry["release"] == release for entry in state["history"]) else "staged"


def gpu_sentence(kept: ReleaseState) -> str:
    """Say which GPUs and drivers a release has passed on, or that it has run on none."""
    if runs := kept.get("gpus"):
        places = (f"{run['gpu']} with driver {run['driver']} ({run['depth']})" for run in runs)
        return f"Passed on {', and on '.join(places)}."
    if kept["smoke"] and kept["smoke"]["depth"] in GPU_DEPTHS:
        return "Passed on a GPU whose name was not recorded."
    return "Has not run on a GPU."


def rollback_order(state: State, cpu: str) -> list[str]:
    """Return the live release, followed by the kept ones that repeated rollbacks would reach."""
    trail: list[str] = []
    for entry in state["history"]:
        if entry["cpu"] == cpu:
            release = entry["release"]
            if release in trail and entry["action"] == "rollback":
                del trail[trail.index(release) :]
            trail = [*(earlier for earlier in trail if earlier != release), release]
    return [release for release in reversed(trail) if release in state["releases"]]


# These catch a document that is damaged but still valid JSON. They run on every read.


def is_artifact(document: Any) -> bool:
    return _has(document, sha256=str, size=int) and names.is_valid(document["sha256"], names.SHA256)


def is_record(document: Any) -> bool:
    return is_artifact(document) and FileRecord.__required_keys__ <= document.keys()


def is_manifest(document: Any) -> bool:
    return (
        _has(document, id=str, profile=str, cpu=str, wheels=list, dependencies=list)
        and isinstance(document.get("other_pythons", []), list)
        and all(map(_is_wheel, all_wheels(document)))
        and all(_has(pin, name=str, version=str, files=dict) for pin in document["dependencies"])
    )


def is_state(document: Any) -> bool:
    return (
        _has(document, claimed=list, loose=list, yanked=dict, releases=dict, history=list)
        and all(_has_keys(each, ReleaseState) for each in document["releases"].values())
        and all(_has_keys(each, Promotion) for each in document["history"])
    )


def _is_wheel(document: Any) -> bool:
    return (
        _has(document, name=str, version=str, filename=str, sha256=str)
        and names.is_valid(document["filename"], names.FILENAME)
        and names.is_valid(document["sha256"], names.SHA256)
    )


def _has(document: Any, **types: type) -> bool:
    if not isinstance(document, dict):
        return False
    return all(isinstance(document.get(key), kind) for key, kind in types.items())


def _has_keys(document: Any, shape: Any) -> bool:
    return isinstance(document, dict) and shape.__required_keys__ <= document.keys()
