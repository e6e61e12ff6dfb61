"""Make the user's Hugging Face cache hold a whole, verified model.

The layout is huggingface_hub's: blobs named by their hash, and a snapshot of links to them.
"""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from sparkwheels.deploy.shipping import file_store
from sparkwheels.deploy.shipping.copy_files import FileSet
from sparkwheels.serving.downloads import cache_edits, completeness, listing
from sparkwheels.serving.downloads.blobs import fetch_blobs
from sparkwheels.serving.downloads.cache_edits import WEIGHTS
from sparkwheels.serving.downloads.listing import HASH_RECORD, Listing, Wanted
from sparkwheels.util import console, paths
from sparkwheels.util.errors import BadInput, Failure, Unreachable, about


@dataclass(frozen=True)
class CachedModel:
    """The wanted files of one commit of a repository, in this machine's cache."""

    wanted: Wanted
    root: Path  # The repository's folder in the cache.
    listing: Listing
    record: dict[str, str]  # The name and text of the file that stores the Hub's whole listing.
    edited: dict[str, tuple[int, str]] = field(default_factory=dict)  # The user's sizes and hashes.
    absent: frozenset[str] = frozenset()  # Edited files whose originals the cache does not hold.
    downloaded: int = 0

    @property
    def snapshot(self) -> Path:
        return self.root / "snapshots" / self.listing.commit

    @property
    def refs(self) -> dict[str, str]:
        revision, commit = self.wanted.revision, self.listing.commit
        return {} if revision == commit else {f"refs/{revision}": commit}

    def link_name(self, name: str) -> str:
        return f"snapshots/{self.listing.commit}/{name}"

    def originals(self) -> FileSet:
        """Describe the Hub's own files, as every cache lays them out."""
        blobs, links = {}, {}
        for name, (size, digest) in self.listing.files.items():
            if name not in self.absent:
                blobs[f"blobs/{digest}"] = (size, digest)
                link = self.link_name(name)
                links[link] = "../" * link.count("/") + f"blobs/{digest}"
        return FileSet(self.wanted.repository, self.root, blobs, links, self.record | self.refs)


def repository_folder(repository: str) -> str:
    return "--".join(["models", *repository.split("/")])


def download_model(wanted: Wanted, cache: Path) -> CachedModel:
    """Fetch what the cache lacks of a model. Without the Hub, a whole copy in the cache will do."""
    root = cache / repository_folder(wanted.repository)
    with about(wanted.repository):
        if paths.escapes(wanted.revision):
            raise BadInput(f"{wanted.revision!r} is no revision", "Name a branch, tag or commit.")
        try:
            try:
                listed = listing.ask_hub(wanted)
            except Unreachable as failure:
                return _use_cached(wanted, root, failure)
            model = CachedModel(wanted, root, listed.only(wanted), listed.as_record())
            _carry_edits_forward(model)
            return _complete(model, may_fetch=True)
        except PermissionError as error:
            hint = f'A container may have left it to root. Run: sudo chown -R "$USER" {cache}'
            raise Failure(f"{error.filename} cannot be written", hint) from error


def _use_cached(wanted: Wanted, root: Path, hub_failure: Unreachable) -> CachedModel:
    commit = listing.cached_commit(root, wanted.revision)
    if not commit:
        raise hub_failure
    try:
        listed = listing.remembered(root, commit) or listing.from_snapshot(root, commit, wanted)
        model = CachedModel(wanted, root, listed.only(wanted), listed.as_record())
        model = _complete(model, may_fetch=False)
    except Unreachable as fault:
        hub_failure.message += f"\nThe copy in the cache is not whole: {fault.message}"
        raise hub_failure from None
    console.warn(f"using the cached {wanted.repository}, because {hub_failure.message}")
    return model


def _complete(model: CachedModel, *, may_fetch: bool) -> CachedModel:
    """Verify the blobs, fetch those that are missing or damaged, and link the snapshot."""
    root, record = str(model.root), str(model.root / HASH_RECORD)
    with console.progress(f"Verifying {model.wanted.repository}"):
        kept = cache_edits.protect(root, model.originals().links)
        edited = _find_edits(model, kept)
        # Fetch the original of a small edited file too, to tell an edit from a truncated copy.
        absent = {name for name in edited if not may_fetch or name.endswith(WEIGHTS)}
        model = replace(model, absent=frozenset(absent))
        files = model.originals()
        missing = file_store.missing(root, files.files, record)
    if missing and not may_fetch:
        names = {f"blobs/{digest}": name for name, (_, digest) in model.listing.files.items()}
        raise Unreachable(f"{min(names[blob] for blob in missing)} is missing or damaged")
    if missing:
        fetched = fetch_blobs(model.wanted.repository, model.listing, files, missing)
        model = replace(model, downloaded=fetched)
    for name in [name for name in edited if name not in absent and _is_cut_off(model, name)]:
        cache_edits.set_aside(model.snapshot / name)
        del edited[name]
    remaining = {name for name in kept if (model.root / name).exists()}
    links = {name: target for name, target in files.links.items() if name not in remaining}
    for name in links:
        aside = model.root / f"{name}{cache_edits.DAMAGED}"
        if aside.exists() and not (model.root / name).exists():
            console.warn(f"{Path(name).name} was damaged, and is replaced. It is kept as {aside}")
    file_store.link(root, links, files.texts)
    for name in edited:
        console.warn(f"using your edit of {model.snapshot / name}; delete it to get the Hub's")
    return replace(model, edited=edited)


def _find_edits(model: CachedModel, kept: list[str]) -> dict[str, tuple[int, str]]:
    """Return the size and hash of each kept file that is not the Hub's. Set broken ones aside."""
    hashes, edited = file_store.KnownHashes(model.root / HASH_RECORD), {}
    for name, (size, digest) in model.listing.files.items():
        path = model.snapshot / name
        if model.link_name(name) not in kept or hashes.hash_of(path, digest) == digest:
            continue
        blob = model.root / "blobs" / digest
        if blob.exists() and blob.samefile(path):  # `protect` linked it as the Hub's file.
            blob.unlink()
        if name.endswith(WEIGHTS) and _are_broken_weights(path, size):
            cache_edits.set_aside(path)
        else:
            edited[name] = (path.stat().st_size, hashes.hash_of(path, digest))
    if kept:
        hashes.save()
    return edited


def _are_broken_weights(path: Path, listed_size: int) -> bool:
    size = path.stat().st_size
    if path.suffix == ".safetensors":
        return completeness.size_in_header(path) != size
    return size < listed_size


def _is_cut_off(model: CachedModel, name: str) -> bool:
    """Say whether a file is just the start of the Hub's."""
    if (model.snapshot / name).stat().st_size > cache_edits.MAX_EDITED_BYTES:
        return False
    original = (model.root / "blobs" / model.listing.files[name][1]).read_bytes().rstrip()
    content = (model.snapshot / name).read_bytes()
    return len(content) < len(original) and original.startswith(content)


def _carry_edits_forward(model: CachedModel) -> None:
    """When a branch has moved, keep the edits of files that the Hub has not changed."""
    commit = listing.cached_commit(model.root, model.wanted.revision)
    if not commit or commit == model.listing.commit:
        return
    earlier = listing.remembered(model.root, commit)
    if not earlier:
        return
    before = replace(model, listing=earlier)
    kept = cache_edits.protect(str(model.root), before.originals().links)
    for name in _find_edits(before, kept):
        old, new = before.snapshot / name, model.snapshot / name
        if earlier.files[name] != model.listing.files.get(name):
            console.warn(f"the Hub has changed {name}, so your edit is not used. It is at {old}")
        elif not new.exists():
            new.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(old, new)
