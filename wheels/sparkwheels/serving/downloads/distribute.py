"""Bring a model to every node: download it once, here, and copy it to the others."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.deploy.hosts.remote import do_each
from sparkwheels.deploy.shipping import file_store
from sparkwheels.deploy.shipping.copy_files import FileSet, copy_files, missing_on
from sparkwheels.scripts import inspect_host
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.downloads.download import HASH_RECORD, download_model
from sparkwheels.serving.model_recipes.resolve import ModelSpec
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput
from sparkwheels.util.frozen import fingerprint

MODEL_MARKERS = ("config.json", "params.json", "*.gguf")


@dataclass(frozen=True)
class Distributed:
    """One model, now on every node."""

    model: str
    size: int
    downloaded: int
    sent: dict[str, int]  # Bytes, for each host but this one.
    volumes: dict[str, list[str]]  # By host: what a container must mount to find a directory.


def distribute(home: Home, spec: ModelSpec, nodes: Sequence[Node]) -> list[Distributed]:
    """Bring the model to the nodes, with its draft model if it has one."""
    models = {spec.model: spec.revision}
    draft, draft_revision = vllm_flags.draft_model(spec.flags)
    # A draft may also be a method, like ngram, or a path in the image.
    if draft and "/" in draft and (not draft.startswith("/") or Path(draft).is_dir()):
        models.setdefault(draft, draft_revision)
    return [
        _distribute_directory(home, Path(model), nodes)
        if model.startswith("/")
        else _distribute_from_hub(model, revision or "main", nodes)
        for model, revision in models.items()
    ]


def require_model_directory(directory: Path) -> None:
    """Refuse what is not a model's folder, so that a recipe cannot have any other mounted."""
    if not directory.is_dir():
        hint = "Name the model by its path on this machine: it is mounted for you."
        raise BadInput(f"there is no directory {directory}", hint)
    if not any(any(directory.glob(marker)) for marker in MODEL_MARKERS):
        raise BadInput(f"{directory} has no config.json", "Name the folder that holds the model.")


def _distribute_from_hub(model: str, revision: str, nodes: Sequence[Node]) -> Distributed:
    files, downloaded = download_model(model, revision, Path(inspect_host.models()["hub"]))

    def copy(node: Node) -> int:
        root = f"{node.models.hub}/{files.root.name}"
        return copy_files(node, files, root, f"{root}/{HASH_RECORD}")

    others = [node for node in nodes if not node.host.is_local]
    sent = dict(zip([node.host.name for node in others], do_each(copy, others), strict=True))
    return Distributed(model, files.size, downloaded, sent, {})


def _distribute_directory(home: Home, directory: Path, nodes: Sequence[Node]) -> Distributed:
    """Have a directory appear at its own path in every container."""
    require_model_directory(directory)
    paths = [
        path
        for path in sorted(directory.rglob("*"))
        if path.is_file() and not any(part[0] == "." for part in path.relative_to(directory).parts)
    ]
    key = f"{directory.name}-{fingerprint(str(directory))[:12]}"
    sent = {}
    # A snapshot in a cache is made of links, whose targets must be there too.
    targets = sorted({path.resolve() for path in paths if path.is_symlink()})
    local = [directory, *(path for path in targets if not path.is_relative_to(directory))]
    volumes = {node.host.name: [f"{path}:{path}:ro" for path in local] for node in nodes}
    if others := [node for node in nodes if not node.host.is_local]:
        files = _describe(directory, paths, home.cache / "model-hashes" / f"{key}.json")
        copies = do_each(partial(_copy_directory, files, key), others)
        for node, (source, count) in zip(others, copies, strict=True):
            sent[node.host.name], volumes[node.host.name] = count, [f"{source}:{directory}:ro"]
    return Distributed(str(directory), sum(map(os.path.getsize, paths)), 0, sent, volumes)


def _describe(directory: Path, paths: Sequence[Path], record: Path) -> FileSet:
    hashes = file_store.KnownHashes(record)
    with console.progress(f"Reading {directory}"):
        files = {
            path.relative_to(directory).as_posix(): (path.stat().st_size, hashes.hash_of(path))
            for path in paths
        }
    hashes.save()
    return FileSet(directory.name, directory, files)


def _copy_directory(files: FileSet, key: str, node: Node) -> tuple[str, int]:
    """Return where a node has the directory, and the bytes sent. It may have it already."""
    # Each version has a folder of its own, so that no file of an older one is left in it.
    copy = f"{node.models.home}/sparkwheels/{key}-{fingerprint(sorted(files.files))[:6]}"
    record = f"{copy}{HASH_RECORD}"
    has_links = any((files.root / name).is_symlink() for name in files.files)
    if not has_links and not missing_on(node, files, str(files.root), record):
        return str(files.root), 0
    return copy, copy_files(node, files, copy, record)
