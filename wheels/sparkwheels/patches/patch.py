"""A patch file: a header for people, then the diff."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from sparkwheels.patches.diff import REMAKE, DiffParser, FileDiff, paths_of
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, about
from sparkwheels.util.frozen import fingerprint

MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Patch:
    name: str
    digest: str  # Hashes only the diff, so that editing the header causes no rebuild.
    paths: tuple[str, ...]
    why: str
    upstream: str
    drop_when: str
    header: str = field(repr=False)
    diffs: tuple[FileDiff, ...] = field(repr=False)
    texts: tuple[str, ...] = field(repr=False)  # Each diff's original text.
    remark: str = ""  # Added to the report of a conflict.


def load(path: Path, name: str, *, any_paths: bool = False) -> Patch:
    with about(str(path)):
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise BadInput(str(error.strerror)) from None
        return from_bytes(data, name, any_paths=any_paths)


def from_bytes(data: bytes, name: str, *, any_paths: bool = False) -> Patch:
    """Parse a patch. One read with `any_paths` must go through `placement.place` before use."""
    if len(data) > MAX_BYTES:
        raise BadInput(f"it is larger than {MAX_BYTES >> 20} MiB", "Build from a fork instead.")
    header, diffs, texts = DiffParser(_lines(data), any_paths).parse()
    return Patch(
        name=name,
        digest=fingerprint([_digest_fields(diff) for diff in diffs]),
        paths=paths_of(diffs),
        why=_field(header, "Why") or re.sub(r"^\[.*?\] *", "", _field(header, "Subject")),
        upstream=_field(header, "Upstream"),
        drop_when=_field(header, "Drop when"),
        header=header,
        diffs=diffs,
        texts=texts,
    )


def _digest_fields(diff: FileDiff) -> list[object]:
    """Return what a patch's digest hashes. It is part of wheel keys, so the order is fixed."""
    hunks = [[hunk.old_start, hunk.new_start, hunk.lines] for hunk in diff.hunks]
    blob = diff.binary
    binary = blob and [blob.old_id, blob.new_id, blob.forward, blob.backward]
    modes = [diff.old_mode, diff.new_mode]
    return [diff.old, diff.new, hunks, binary, *modes, diff.copies, diff.commit]


def _lines(data: bytes) -> list[str]:
    """Split a patch into lines, undoing an editor's change of encoding or line ends."""
    try:
        text = files.decode(data, errors="surrogateescape")
    except UnicodeDecodeError:
        raise BadInput("it is cut short or damaged", REMAKE) from None
    if "\n" not in text:
        text = text.replace("\r", "\n")
    # If the diff's own headers end in CR, an editor converted the whole patch. Otherwise a CR
    # belongs to the patched file.
    if re.search(r"^(diff --git .*|--- .*\n\+\+\+ .*)\r$", text, re.MULTILINE):
        text = re.sub(r"\r$", "", text, flags=re.MULTILINE)
    return text.removesuffix("\n").split("\n")


def _field(header: str, name: str) -> str:
    match = re.search(rf"^{name}:(.*(?:\n[ \t].*)*)", header, re.MULTILINE | re.IGNORECASE)
    return " ".join(match[1].split()) if match else ""
