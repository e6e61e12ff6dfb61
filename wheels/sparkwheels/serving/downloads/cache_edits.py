"""Keep the files that a user has edited in a Hugging Face cache, before a download repairs it.

A snapshot's files are links to blobs that are named by their hash. An editor either writes through
the link, or puts a plain file in its place. An edit of the first kind is turned into a plain
file too, because a download leaves plain files alone.

It also runs on other hosts, so it needs nothing but the standard library.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
from pathlib import Path

WEIGHTS = (".safetensors", ".bin", ".gguf", ".pt", ".pth")
TEXTS = (".json", ".jinja", ".txt", ".py", ".md", ".yaml", ".yml", ".tiktoken")
MAX_EDITED_BYTES = 200 << 20
DAMAGED = ".damaged"  # The suffix under which a replaced file stays, in case it was an edit.


def protect(root: str, links: dict[str, str]) -> list[str]:
    """Turn edited links into plain files. Return the names in `links` that must not be replaced."""
    kept = []
    for name, target in links.items():
        path, blob = Path(root, name), Path(root, "blobs", Path(target).name)
        if _is_small(path, blob) and not _has_hash(blob, blob.name):
            _detach(blob, path)
        if not path.is_file() or _links_to_a_blob(path):
            continue
        if _is_small(path, path) and _is_damaged(path) and not _has_hash(path, blob.name):
            set_aside(path)
            continue
        kept.append(name)
        # A cache that was copied without its links has only these files. Try them as blobs.
        if not blob.exists() and (not _is_small(path, path) or _has_hash(path, blob.name)):
            with contextlib.suppress(OSError):
                blob.parent.mkdir(exist_ok=True)
                os.link(path.resolve(), blob)
    return kept


def set_aside(path: Path) -> None:
    path.replace(path.with_name(path.name + DAMAGED))


def linked_blobs(paths: list[str]) -> dict[str, str]:
    """Return the text and real path of each blob that is a link, such as into a shared store."""
    return {os.readlink(path): os.path.realpath(path) for path in paths if os.path.islink(path)}


def _detach(blob: Path, path: Path) -> None:
    """Give a changed blob's content to `path`, and to every other snapshot that links to it."""
    links = [
        link
        for link in (blob.parents[1] / "snapshots").rglob("*")
        if _links_to_a_blob(link) and Path(os.readlink(link)).name == blob.name
    ]
    if _is_damaged(blob, path.name):
        links = [path] if path in links else []  # The others get the repaired blob.
    elif not os.path.lexists(path):
        links.append(path)
    for link in links:
        link.parent.mkdir(parents=True, exist_ok=True)
        partial = link.with_name(f".{link.name}.{os.getpid()}")
        shutil.copyfile(blob, partial)
        partial.replace(link)


def _links_to_a_blob(path: Path) -> bool:
    return path.is_symlink() and Path(os.readlink(path)).parent.parts[-2:] == ("..", "blobs")


def _is_small(name: Path, content: Path) -> bool:
    if name.suffix in WEIGHTS or not content.is_file():
        return False
    return content.stat().st_size <= MAX_EDITED_BYTES


def _has_hash(path: Path, digest: str) -> bool:
    """Say whether a file has this hash, which may be a sha256 or a git blob's id."""
    data = path.read_bytes()
    as_git_blob = hashlib.sha1(b"blob %d\0" % len(data) + data)
    return digest in (hashlib.sha256(data).hexdigest(), as_git_blob.hexdigest())


def _is_damaged(path: Path, name: str = "") -> bool:
    """Say whether a file is plainly broken: empty, invalid JSON, or text with NUL bytes."""
    data, name = path.read_bytes(), name or path.name
    if name.endswith(".json"):
        try:
            json.loads(data)
        except ValueError:
            return True
        return False
    return not data or (name.endswith(TEXTS) and b"\0" in data)
