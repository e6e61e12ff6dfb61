"""Fetch a model's files into the blobs of a Hugging Face cache.

huggingface_hub neither resumes a file nor checks its hash, so we fetch files ourselves where plain
HTTP can, and check every one.
"""

from collections.abc import Callable
from pathlib import Path

import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from sparkwheels.deploy.shipping import file_store
from sparkwheels.deploy.shipping.copy_files import FileSet, require_space
from sparkwheels.scripts.inspect_host import free_bytes
from sparkwheels.serving.downloads.listing import HASH_RECORD, Listing
from sparkwheels.sources.access import Access
from sparkwheels.sources.downloads import WrongHash, complete_download
from sparkwheels.sources.web import Web
from sparkwheels.util import console, files
from sparkwheels.util.errors import Failure, Unreachable, about
from sparkwheels.util.parallel import in_parallel
from sparkwheels.util.urls import hide_passwords

PARALLEL_FILES = 4
MAX_HTTP_BYTES = 50 * 10**9  # The Hub serves larger files only through Xet.


def fetch_blobs(repository: str, listing: Listing, blobs: FileSet, missing: dict[str, int]) -> int:
    """Fetch the `missing` blobs, and return how many bytes were lacking."""
    root, total = blobs.root, blobs.bytes_left(missing)
    locks = root.parent / ".locks" / root.name  # huggingface_hub's, so that neither fetches twice.
    names = {f"blobs/{digest}": name for name, (_, digest) in listing.files.items()}
    require_space(total, free_bytes(str(root)), str(root.parent))
    (root / "blobs").mkdir(parents=True, exist_ok=True)
    hashes, arrived, access = file_store.KnownHashes(root / HASH_RECORD), dict(missing), Access()
    web = Web(access)

    def fetch(blob: str) -> None:
        path, name, (size, digest) = root / blob, names[blob], blobs.files[blob]

        def advance(count: int) -> None:
            if count > size:
                _partial(path).unlink()
                hint = "Check HF_ENDPOINT and your proxy."
                raise Failure(f"the server sent more than its {console.size(size)}", hint)
            arrived[blob] = count
            report(total - blobs.bytes_left(arrived), total)

        def transfer(partial: Path) -> None:
            if size > MAX_HTTP_BYTES:
                _fetch_through_xet(repository, listing.commit, name, partial)
                advance(partial.stat().st_size)
            else:
                url = access.learn(hub.hf_hub_url(repository, name, revision=listing.commit))
                web.download(url, partial, advance, build_hf_headers())

        with about(name), FileLock(locks / f"{digest}.lock"):
            if path.is_file() and hashes.hash_of(path, digest) == digest:
                return  # Another run has fetched it meanwhile.
            _complete_blob(path, transfer)
            hashes.remember(path, digest)

    label = f"Downloading {console.size(total)} of {blobs.label}"
    try:
        with console.progress(label, "bytes") as report:
            in_parallel(fetch, missing, PARALLEL_FILES)
    finally:
        hashes.save()
    return total


def _fetch_through_xet(repository: str, commit: str, name: str, partial: Path) -> None:
    """Let huggingface_hub fetch one file, outside the cache until we have checked it."""
    partial.unlink(missing_ok=True)  # Xet starts afresh.
    for leftover in files.abandoned(partial.parent):
        files.remove(leftover)
    with files.scratch(partial.parent, "xet") as folder:
        try:
            fetched = hub.hf_hub_download(repository, name, revision=commit, local_dir=folder)
        except Exception as error:  # Xet's library raises errors of many kinds.
            hint = "A file this large needs Xet: install hf_xet, and unset HF_HUB_DISABLE_XET."
            cause = hide_passwords(str(error))
            raise Unreachable(f"it could not be fetched: {cause:.200}", hint) from None
        Path(fetched).replace(partial)


def _partial(blob: Path) -> Path:
    return blob.with_name(blob.name + file_store.PARTIAL)


def _complete_blob(path: Path, transfer: Callable[[Path], None]) -> None:
    """Complete a blob, whose name is its hash. Small files have git's hash, and are not resumed."""
    partial, digest = _partial(path), path.name
    is_small = len(digest) == file_store.GIT_ID_DIGITS
    damaged = Failure("it arrived damaged", "Run this again. If it repeats, check your proxy.")
    try:
        complete_download(partial, None if is_small else digest, transfer)
    except WrongHash as error:
        raise damaged from error
    if is_small and file_store.hash_file(partial, digest) != digest:
        partial.unlink()
        raise damaged
    partial.replace(path)
