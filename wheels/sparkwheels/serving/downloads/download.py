"""Download a model from the Hub into the user's Hugging Face cache, and verify it.

huggingface_hub says which files there are. It neither resumes a file nor checks its hash, so we
fetch them ourselves, into the same layout: blobs by hash, and a snapshot of links to them.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from multiprocessing.pool import ThreadPool
from pathlib import Path

import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from sparkwheels.deploy.shipping import file_store
from sparkwheels.deploy.shipping.copy_files import FileSet, require_space
from sparkwheels.scripts.inspect_host import free_bytes
from sparkwheels.sources.access import Access
from sparkwheels.sources.downloads import WrongHash, complete_download
from sparkwheels.sources.web import Web
from sparkwheels.util import console, paths
from sparkwheels.util.errors import Failure, Gone, Unreachable, about

HASH_RECORD = ".sparkwheels-hashes.json"  # In each model's folder.
PARALLEL_FILES = 4
HUB_SECONDS = 30
# The same weights for other programs. They are left out if the model has safetensors.
OTHER_FORMATS = (
    *("original/*", "metal/*", "onnx/*", "openvino/*", "coreml/*", "pytorch_model*.bin*"),
    *("*.h5", "*.msgpack", "*.ot", "*.onnx", "*.tflite", "*.gguf", "consolidated*.pth"),
)
WEIGHTS = (".safetensors", ".bin", ".gguf", ".pt", ".pth")


@dataclass(frozen=True)
class Snapshot:
    """One commit of a model."""

    repository: str
    revision: str
    commit: str
    files: dict[str, tuple[int, str]]  # Each one's size and hash, by its name in the repository.

    def in_cache(self, cache: Path) -> FileSet:
        blobs, links = {}, {}
        for name, (size, digest) in self.files.items():
            blobs[f"blobs/{digest}"] = (size, digest)
            link = f"snapshots/{self.commit}/{name}"
            links[link] = "../" * link.count("/") + f"blobs/{digest}"
        refs = {} if self.revision == self.commit else {f"refs/{self.revision}": self.commit}
        return FileSet(self.repository, _model_folder(cache, self.repository), blobs, links, refs)


def download_model(model: str, revision: str, cache: Path) -> tuple[FileSet, int]:
    """Make the cache hold a whole model. Return its files, and how many bytes were fetched.

    `model` is a Hub id. As in vLLM, ID:QUANTISATION names one of a repository's GGUF files.
    """
    repository, _, quantisation = model.partition(":")
    with about(model):
        try:
            snapshot = _ask_hub(repository, revision, quantisation)
        except Unreachable as failure:
            if not (cached := _read_cache(repository, revision, cache)):
                raise
            console.warn(f"using the copy of {model} that is here, because {failure.message}")
            snapshot = cached
        files = snapshot.in_cache(cache)
        try:
            fetched = _complete(snapshot, files)
            file_store.link(str(files.root), files.links, files.texts)
        except PermissionError as error:
            hint = f'A container may have left it to root. Run: sudo chown -R "$USER" {cache}'
            raise Failure(f"{error.filename} cannot be written", hint) from error
    return files, fetched


def _model_folder(cache: Path, repository: str) -> Path:
    return cache / "--".join(["models", *repository.split("/")])


def _ask_hub(repository: str, revision: str, quantisation: str) -> Snapshot:
    api = hub.HfApi()
    try:
        commit = str(api.model_info(repository, revision=revision, timeout=HUB_SECONDS).sha)
        listing = api.list_repo_tree(repository, revision=commit, recursive=True)
        files = {
            file.path: (file.size, file.lfs.sha256 if file.lfs else file.blob_id)
            for file in listing
            if isinstance(file, hub.RepoFile)
        }
        names = _needed_files(list(files), quantisation)
        if names:  # Anyone may list a gated model's files, so ask for one.
            url = hub.hf_hub_url(repository, names[-1], revision=commit)
            hub.get_hf_file_metadata(url, timeout=HUB_SECONDS)
    except hub_errors.GatedRepoError as error:
        hint = "Accept its licence on huggingface.co, and set HF_TOKEN."
        raise Gone("it is gated", hint) from error
    except (hub_errors.RepositoryNotFoundError, hub_errors.RevisionNotFoundError) as error:
        hint = "Check the spelling. For a private model, set HF_TOKEN."
        raise Gone(f"the Hub has no such model at revision {revision}", hint) from error
    except Exception as error:  # Its HTTP library differs between versions, and so do the errors.
        hint = "Check the network, or name a directory that holds the model."
        raise Unreachable(f"the Hub did not answer: {error!s:.200}", hint) from error
    if not any(name.endswith(WEIGHTS) for name in names):
        console.warn(f"{repository} has no weights that vLLM reads")
    hashes = [commit, *(files[name][1] for name in names)]
    are_hashes = all(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", digest) for digest in hashes)
    if not are_hashes or any(map(paths.escapes, [revision, *names])):
        raise Failure("the Hub's list of its files is malformed", "Check HF_ENDPOINT.")
    return Snapshot(repository, revision, commit, {name: files[name] for name in names})


def _needed_files(names: list[str], quantisation: str) -> list[str]:
    if quantisation:
        wanted = (quantisation.lower(), "mmproj")
        return [n for n in names if not n.endswith(".gguf") or any(w in n.lower() for w in wanted)]
    if not any(name.endswith(".safetensors") and "/" not in name for name in names):
        return names
    return [name for name in names if not any(fnmatch(name, glob) for glob in OTHER_FORMATS)]


def _read_cache(repository: str, revision: str, cache: Path) -> Snapshot | None:
    """Describe the copy in the cache, if it has all of its weights. A blob's name is its hash."""
    root = _model_folder(cache, repository)
    ref = root / "refs" / revision
    commit = ref.read_text().strip() if ref.is_file() else revision
    folder = root / "snapshots" / commit
    files = {}
    for path in folder.rglob("*"):
        if path.is_file():
            digest = path.readlink().name if path.is_symlink() else _sha256(path, root)
            files[path.relative_to(folder).as_posix()] = (path.stat().st_size, digest)
    shards = set()
    if (index := folder / "model.safetensors.index.json").is_file():
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
    if any(name.endswith(WEIGHTS) for name in files) and shards <= files.keys():
        return Snapshot(repository, revision, commit, files)
    return None


def _sha256(path: Path, root: Path) -> str:
    return file_store.KnownHashes(root / HASH_RECORD).hash_of(path)


def _complete(snapshot: Snapshot, files: FileSet) -> int:
    """Fetch the blobs that are missing or damaged, and return how many bytes were lacking."""
    root, record = files.root, str(files.root / HASH_RECORD)
    locks = root.parent / ".locks" / root.name  # huggingface_hub's, so that neither fetches twice.
    names = {f"blobs/{digest}": name for name, (_, digest) in snapshot.files.items()}
    _adopt_plain_files(files)
    with console.progress(f"Verifying {files.label}"):
        missing = file_store.missing(str(root), files.files, record)
    if not missing:
        return 0
    total = files.bytes_left(missing)
    require_space(total, free_bytes(str(root)), str(root.parent))
    (root / "blobs").mkdir(parents=True, exist_ok=True)
    hashes, web, arrived = file_store.KnownHashes(record), Web(Access()), dict(missing)

    def fetch(blob: str) -> None:
        def advance(count: int) -> None:
            arrived[blob] = count
            report(total - files.bytes_left(arrived), total)

        path, digest = root / blob, files.files[blob][1]
        url = hub.hf_hub_url(snapshot.repository, names[blob], revision=snapshot.commit)
        with about(names[blob]), FileLock(locks / f"{digest}.lock"):
            if path.is_file() and hashes.hash_of(path, digest) == digest:
                return  # Another run has fetched it meanwhile.
            _fetch_blob(path, lambda part: web.download(url, part, advance, build_hf_headers()))
            hashes.remember(path, digest)

    label = f"Downloading {console.size(total)} of {files.label}"
    try:
        # Its threads are daemons, so Ctrl-C does not wait for a file to end.
        with console.progress(label, "bytes") as report, ThreadPool(PARALLEL_FILES) as pool:
            pool.map(fetch, missing, chunksize=1)
    finally:
        hashes.save()
    return total


def _adopt_plain_files(files: FileSet) -> None:
    """A cache that was copied without its links has files in their place. Use those as blobs."""
    for name, target in files.links.items():
        path, blob = files.root / name, files.root / "blobs" / Path(target).name
        if path.is_file() and not path.is_symlink() and not blob.exists():
            blob.parent.mkdir(exist_ok=True)
            with suppress(OSError):
                os.link(path, blob)


def _fetch_blob(path: Path, fetch: Callable[[Path], None]) -> None:
    """Complete a blob, whose name is its hash. Small files have git's hash, and are not resumed."""
    partial, digest = path.with_name(path.name + file_store.PARTIAL), path.name
    is_small = len(digest) == file_store.GIT_ID_DIGITS
    damaged = Failure("it arrived damaged", "Run this again. If it repeats, check your proxy.")
    try:
        complete_download(partial, None if is_small else digest, fetch)
    except WrongHash as error:
        raise damaged from error
    if is_small and file_store.hash_file(partial, digest) != digest:
        partial.unlink()
        raise damaged
    partial.replace(path)
