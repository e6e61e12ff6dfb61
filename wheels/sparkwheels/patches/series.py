"""Apply patches in order, and report each one's status.

`git apply` is not used for text. It cannot apply a series all or nothing, it refuses a patch whose
line ends differ from the file's, and it applies a merged patch again where the context repeats.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from sparkwheels.patches.content import Mismatch, blob_id, patch_binary, patch_text
from sparkwheels.patches.diff import FileDiff, paths_of, reverse
from sparkwheels.patches.overlay import FILE, Overlay, TreeFile
from sparkwheels.patches.patch import Patch
from sparkwheels.util.errors import Failure, about
from sparkwheels.util.frozen import Frozen

Include = Callable[[str], bool] | None
AMBIGUOUS = "it fits in one place, and a similar place has its result already, so it may be merged"


class PatchStatus(Frozen):
    """How a patch fits a tree. It is `left out` if none of its files is included."""

    patch: str
    state: Literal["applies", "already upstream", "conflicts", "left out"]
    detail: str = ""  # For a conflict, the file and the hunk.

    def __str__(self) -> str:
        return f"{self.patch}: {self.state}" + (f": {self.detail}" if self.detail else "")


class Conflict(Failure):
    pass


class _Attempt(NamedTuple):
    overlay: Overlay
    distance: int  # How many lines the hunks lay from their stated places, in all.
    mismatches: list[str]


def apply(patches: Sequence[Patch], tree: Path, include: Include = None) -> list[PatchStatus]:
    """Apply all of the patches, or raise Conflict and leave the tree as it was."""
    overlay, statuses = _apply_in_memory(patches, tree, include)
    if conflicts := conflicting(statuses):
        raise Conflict(
            "\n".join(f"patch {status.patch} conflicts: {status.detail}" for status in conflicts),
            f"Mend it with `sparkwheels patches.edit {conflicts[0].patch}`, or take it out of "
            "the profile.",
        )
    overlay.save()
    return statuses


def check(patches: Sequence[Patch], tree: Path, include: Include = None) -> list[PatchStatus]:
    """Return each patch's status, on top of the earlier ones. The tree is not touched."""
    return _apply_in_memory(patches, tree, include)[1]


def conflicting(statuses: Sequence[PatchStatus]) -> list[PatchStatus]:
    return [status for status in statuses if status.state == "conflicts"]


def apply_what_fits(patch: Patch, tree: Path, include: Callable[[str], bool]) -> dict[str, str]:
    """Apply each hunk that fits, and return the rejected hunks' text by file."""
    overlay = Overlay(tree)
    rejects: dict[str, str] = {}
    for diff, text in zip(patch.diffs, patch.texts, strict=True):
        if not any(map(include, diff.paths)):
            continue
        pieces = {diff: text}
        if diff.old == diff.new and diff.hunks:
            pieces = {replace(diff, hunks=(hunk,)): str(hunk) for hunk in diff.hunks}
        for piece, piece_text in pieces.items():
            forward, backward = _attempt(overlay, [piece]), _undo(overlay, [[piece]])
            if _goes_forward(forward, backward):
                overlay = forward.overlay
            elif backward.mismatches or _is_ambiguous(overlay, [piece], forward, backward):
                rejects[diff.paths[0]] = rejects.get(diff.paths[0], "") + piece_text
    overlay.save()
    return rejects


def _goes_forward(forward: _Attempt, backward: _Attempt) -> bool:
    """Say whether a change is still to be applied, rather than there already."""
    return not forward.mismatches and bool(
        backward.mismatches or forward.distance <= backward.distance
    )


def _is_ambiguous(
    overlay: Overlay, diffs: Sequence[FileDiff], forward: _Attempt, backward: _Attempt
) -> bool:
    """Say whether a change fits both forwards and backwards, with no proof that it is merged.

    That happens in a file with two similar blocks. The proof is that the new lines are at the
    patch's line numbers, and that the files have the hashes in its `index` lines.
    """
    if forward.mismatches:
        return False
    result_ids = {diff.new: diff.result_id for diff in diffs if diff.new}
    found = ((overlay.read(path), wanted) for path, wanted in result_ids.items())
    same_hashes = all(file and blob_id(file.data).startswith(wanted) for file, wanted in found)
    return backward.distance > 0 or not same_hashes


def _apply_in_memory(
    patches: Sequence[Patch], tree: Path, include: Include
) -> tuple[Overlay, list[PatchStatus]]:
    overlay = Overlay(tree)
    series = [
        [diff for diff in patch.diffs if include is None or any(map(include, diff.paths))]
        for patch in patches
    ]
    statuses: list[PatchStatus] = []
    merged_until = 0
    for number, (patch, diffs) in enumerate(zip(patches, series, strict=True)):
        status = partial(PatchStatus, patch=patch.name)
        if not diffs or number < merged_until:
            statuses.append(status(state="already upstream" if diffs else "left out"))
            continue
        with about(f"patch {patch.name}"):
            forward = _attempt(overlay, diffs)
            backward = _undo(overlay, [diffs])
        if _goes_forward(forward, backward):
            changed = any(forward.overlay.read(p) != overlay.read(p) for p in paths_of(diffs))
            statuses.append(status(state="applies" if changed else "already upstream"))
            overlay = forward.overlay
        elif _is_ambiguous(overlay, diffs, forward, backward):
            detail = f"{', '.join(paths_of(diffs))}: {AMBIGUOUS}"
            statuses.append(status(state="conflicts", detail=detail))
        elif merged := _count_upstream(overlay, series[number:]):
            merged_until = number + merged
            statuses.append(status(state="already upstream"))
        else:
            detail = "; ".join(filter(None, [*forward.mismatches, patch.remark]))
            statuses.append(status(state="conflicts", detail=detail))
    return overlay, statuses


def _count_upstream(overlay: Overlay, series: list[list[FileDiff]]) -> int:
    """Count the leading patches that the tree has already.

    They are undone together, because a later patch may have rewritten an earlier one's lines.
    """
    counts = range(1, len(series) + 1)
    return next((n for n in counts if not _undo(overlay, series[:n]).mismatches), 0)


def _undo(overlay: Overlay, series: list[list[FileDiff]]) -> _Attempt:
    """Try to revert the patches, last first. This succeeds if the tree already has them."""
    attempt = _Attempt(overlay, 0, [])
    for diffs in reversed(series):
        attempt = _attempt(attempt.overlay, reverse(diffs), undo=True)
        if attempt.mismatches:
            break
    return attempt


def _attempt(overlay: Overlay, diffs: Sequence[FileDiff], undo: bool = False) -> _Attempt:
    overlay, distance, mismatches = overlay.copy(), 0, []
    for _, group in groupby(diffs, key=lambda diff: diff.commit):
        commit, before = list(group), overlay.copy()
        # Within a commit, files move all at once: one may take the name that another leaves.
        for diff in commit:
            if diff.old and diff.new not in (diff.old, None) and (undo or not diff.copies):
                overlay.write(diff.old, None)
        for diff in commit:
            try:
                distance += _apply_diff(diff, before, overlay, undo)
            except Mismatch as mismatch:
                mismatches.append(f"{diff.paths[0]}: {mismatch}")
        created = [diff.new for diff in commit if diff.new and diff.new != diff.old]
        for path in filter(overlay.clashes_with_directory, created):
            mismatches.append(f"{path}: a file and a directory clash")
    return _Attempt(overlay, distance, mismatches)


def _apply_diff(diff: FileDiff, before: Overlay, overlay: Overlay, undo: bool) -> int:
    """Apply one file's diff to `overlay`, and return its hunks' total offset."""
    moves = diff.new not in (diff.old, None)
    old = (before if moves else overlay).read(diff.old) if diff.old else None
    if diff.old and old is None:
        raise Mismatch("there is no such file")
    if diff.binary:
        data, distance = patch_binary(old and old.data, diff.binary), 0
    else:
        data, distance = patch_text(old.data if old else b"", diff.hunks)
    if diff.new is None:
        if data:
            raise Mismatch("the file to be deleted has other content")
        overlay.write(diff.paths[0], None)
    elif not (undo and diff.copies):
        if moves and overlay.read(diff.new):
            raise Mismatch(f"{diff.new} already exists" if diff.old else "it already exists")
        overlay.write(diff.new, TreeFile(data, diff.new_mode or (old.mode if old else FILE)))
    return distance
