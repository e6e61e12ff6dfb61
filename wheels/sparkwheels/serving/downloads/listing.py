"""Learn which files a model has: from the Hub, or else from what the cache remembers of it."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors as hub_errors

from sparkwheels.deploy.shipping import file_store
from sparkwheels.serving.downloads import completeness
from sparkwheels.serving.downloads.cache_edits import DAMAGED, WEIGHTS
from sparkwheels.util import paths
from sparkwheels.util.errors import BadInput, Failure, Gone, Unreachable
from sparkwheels.util.urls import hide_passwords

HASH_RECORD = ".sparkwheels-hashes.json"  # In each model's folder.
LISTING_FORMAT = 1
HUB_SECONDS = 30
# The same weights for other programs. They are left out if the model has safetensors.
OTHER_FORMATS = (
    *("original/*", "metal/*", "onnx/*", "openvino/*", "coreml/*", "pytorch_model*.bin*"),
    *("*.h5", "*.msgpack", "*.ot", "*.onnx", "*.tflite", "*.gguf", "consolidated*.pth"),
)
# Mistral's repositories hold their weights in both forms. vLLM's --load-format picks one.
MISTRAL_WEIGHTS, USUAL_WEIGHTS = "consolidated*.safetensors*", "model*.safetensors*"
CONFIGS = ("config.json", "params.json", "adapter_config.json", "*.gguf")


@dataclass(frozen=True)
class Wanted:
    """The part of a repository that vLLM will read."""

    repository: str
    revision: str = "main"
    weights: bool = True
    quantisation: str = ""  # One of several GGUF files.
    load_format: str = "auto"

    def choose(self, names: Sequence[str]) -> list[str]:
        """Return the files to fetch, or refuse a repository that lacks the wanted weights."""
        if not self.weights:
            return _without([name for name in names if not name.endswith(WEIGHTS)], *OTHER_FORMATS)
        if self.quantisation:
            return self._choose_quantisation(names)
        chosen = list(names)
        if any(name.endswith(".safetensors") and "/" not in name for name in names):
            chosen = _without(chosen, *OTHER_FORMATS)
        weights = [name for name in chosen if name.endswith(WEIGHTS)]
        if not weights:
            raise BadInput("it has no weights that vLLM reads", "Check the model's name.")
        forms = (MISTRAL_WEIGHTS, USUAL_WEIGHTS)
        if all(any(fnmatch(name, form) for name in weights) for form in forms):
            reads_mistral = self.load_format in ("auto", "mistral")
            return _without(chosen, USUAL_WEIGHTS if reads_mistral else MISTRAL_WEIGHTS)
        return chosen

    def _choose_quantisation(self, names: Sequence[str]) -> list[str]:
        pattern = rf"(?i)(^|[-._/]){re.escape(self.quantisation)}[-./]"
        others = [name for name in names if name.endswith(".gguf") and "mmproj" not in name.lower()]
        matching = [name for name in others if re.search(pattern, name)]
        if not matching:
            hint = f"Its GGUF files are: {', '.join(others) or 'none':.600}"
            raise BadInput(f"it has no quantisation {self.quantisation}", hint)
        return [name for name in names if name in matching or name not in others]


@dataclass(frozen=True)
class Listing:
    """The files of one commit of a repository."""

    commit: str
    files: dict[str, tuple[int, str]]  # Each one's size and hash, by its name in the repository.
    is_from_hub: bool = True  # If not, it lists only what the cache happens to hold.

    def __post_init__(self) -> None:
        hashes = [self.commit, *(digest for _, digest in self.files.values())]
        are_hashes = all(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", each) for each in hashes)
        if not are_hashes or any(map(paths.escapes, self.files)):
            raise Failure("the list of its files is malformed", "Check HF_ENDPOINT.")

    def only(self, wanted: Wanted) -> "Listing":
        names = wanted.choose(list(self.files))
        return replace(self, files={name: self.files[name] for name in names})

    def as_record(self) -> dict[str, str]:
        """Return the name and text of the file in the model's folder that stores this listing."""
        text = json.dumps({"format": LISTING_FORMAT, "files": self.files})
        return {_record_name(self.commit): text} if self.is_from_hub else {}


def ask_hub(wanted: Wanted) -> Listing:
    api, repository = hub.HfApi(), wanted.repository
    with asking_hub(wanted.revision):
        info = api.model_info(repository, revision=wanted.revision, timeout=HUB_SECONDS)
        files = {
            file.path: (file.size, file.lfs.sha256 if file.lfs else file.blob_id)
            for file in api.list_repo_tree(repository, revision=info.sha, recursive=True)
            if isinstance(file, hub.RepoFile)
        }
        # Anyone may list a gated model's files, so ask for one.
        for name in wanted.choose(list(files))[-1:]:
            url = hub.hf_hub_url(repository, name, revision=info.sha)
            hub.get_hf_file_metadata(url, timeout=HUB_SECONDS)
    return Listing(str(info.sha), files)


@contextmanager
def asking_hub(revision: str) -> Iterator[None]:
    """Turn huggingface_hub's errors into ours."""
    try:
        yield
    except Failure:
        raise
    except hub_errors.GatedRepoError:
        hint = "Accept its licence on huggingface.co, and set HF_TOKEN."
        raise Gone("it is gated", hint) from None
    except (hub_errors.RepositoryNotFoundError, hub_errors.RevisionNotFoundError):
        hint = "Check the spelling. For a private model, set HF_TOKEN."
        raise Gone(f"the Hub has no such model at revision {revision}", hint) from None
    except Exception as error:  # Its HTTP library differs between versions, and so do the errors.
        hint = "Check the network, or name a directory that holds the model."
        cause = hide_passwords(str(error))
        raise Unreachable(f"the Hub did not answer: {cause:.200}", hint) from None


def cached_commit(root: Path, revision: str) -> str | None:
    """Return the commit that a revision stood for when it was last downloaded."""
    ref = root / "refs" / revision
    commit = ref.read_text(errors="replace").strip() if ref.is_file() else revision
    is_there = re.fullmatch(r"[0-9a-f]{40,64}", commit) and (root / "snapshots" / commit).is_dir()
    return commit if is_there else None


def remembered(root: Path, commit: str) -> Listing | None:
    """Return the Hub's listing as we, or huggingface_hub, have recorded it."""
    unreadable = (OSError, ValueError, LookupError, TypeError, AttributeError, Failure)
    with suppress(*unreadable):
        record = json.loads((root / _record_name(commit)).read_bytes())
        if record["format"] == LISTING_FORMAT:
            return Listing(commit, {name: tuple(file) for name, file in record["files"].items()})
    with suppress(*unreadable):
        tree = json.loads((root / "trees" / f"{commit}.json").read_bytes())
        files = {
            name: (file["size"], file.get("lfs_sha256") or file["blob_id"])
            for name, file in tree["files"].items()
        }
        return Listing(commit, files)
    return None


def from_snapshot(root: Path, commit: str, wanted: Wanted) -> Listing:
    """List a snapshot that no record describes, unless it is plainly incomplete."""
    folder = root / "snapshots" / commit
    found = [path.relative_to(folder).as_posix() for path in completeness.visible_files(folder)]
    present = list(dict.fromkeys(name.removesuffix(DAMAGED) for name in found))
    try:
        names = wanted.choose(present)
    except BadInput as refusal:
        raise Unreachable(refusal.message) from None
    if fault := completeness.first_fault(folder, names):
        raise Unreachable(fault)
    if wanted.weights and not any(fnmatch(name, glob) for name in names for glob in CONFIGS):
        raise Unreachable("config.json is missing")
    hashes, files = file_store.KnownHashes(root / HASH_RECORD), {}
    for name in names:
        path = folder / name
        is_blob = path.is_symlink() and path.readlink().parent.name == "blobs"
        digest = path.readlink().name if is_blob else hashes.hash_of(path)
        files[name] = (path.stat().st_size, digest)
    hashes.save()
    return Listing(commit, files, is_from_hub=False)


def _record_name(commit: str) -> str:
    return f".sparkwheels-listings/{commit}.json"


def _without(names: Sequence[str], *globs: str) -> list[str]:
    return [name for name in names if not any(fnmatch(name, glob) for glob in globs)]
