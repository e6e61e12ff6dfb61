"""Make a folder of this machine, such as a model's, appear in every node's container."""

import os
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.deploy.shipping import file_store
from sparkwheels.deploy.shipping.copy_files import FileSet, copy_files, missing_on
from sparkwheels.engines.commands import Mount
from sparkwheels.serving.downloads import completeness
from sparkwheels.serving.downloads.cache_edits import WEIGHTS
from sparkwheels.serving.downloads.listing import HASH_RECORD
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput
from sparkwheels.util.frozen import fingerprint

# A folder must hold one of these files to be taken for an adapter, a tokenizer or a config.
MARKERS = {
    "adapter": ("adapter_config.json",),
    "tokenizer": ("tokenizer*", "tekken.json", "vocab.*", "config.json"),
    "config": ("config.json", "params.json", "generation_config.json"),
}
MODEL_MARKERS = ("config.json", "params.json", "*.gguf")


def require_whole(source: ModelSource) -> None:
    """Refuse a folder that does not exist, holds no model, or lacks some of its files."""
    directory = source.directory
    assert directory
    if not directory.is_dir():
        hint = "Name it by its path on this machine, or give that path with --volume HOST:INSIDE."
        raise BadInput(f"there is no directory {directory}", hint)
    markers = MARKERS.get(source.role, MODEL_MARKERS)
    if not any(any(directory.glob(marker)) for marker in markers):
        hint = f"Name the folder that holds the {source.role}."
        raise BadInput(f"{directory} has no {markers[0].rstrip('*')}", hint)
    # A model's subfolders may hold other formats, which its owner never fetched.
    names = [path.name for path in sorted(directory.glob("[!.]*")) if not path.is_dir()]
    if not source.has_weights:
        names = [name for name in names if not name.endswith((*WEIGHTS, ".index.json"))]
    if fault := completeness.first_fault(directory, names):
        raise BadInput(f"{directory} is not whole: {fault}", "Copy or download it again.")


def files_in(folder: Path) -> list[Path]:
    return [path for path in completeness.visible_files(folder) if path.is_file()]


def link_mounts(folder: Path, inside: str) -> list[Mount]:
    """Mount the files outside a folder that its links lead to, as in a Hugging Face snapshot."""
    mounts = []
    for link in filter(Path.is_symlink, files_in(folder)):
        beside_link = os.path.join(inside, link.parent.relative_to(folder))
        target = os.path.normpath(os.path.join(beside_link, link.readlink()))
        if not Path(target).is_relative_to(inside):
            mounts.append(Mount(link.resolve(), target))
    return mounts


def describe(home: Home, folder: Path, paths: list[Path]) -> FileSet:
    hashes = file_store.KnownHashes(home.cache / "model-hashes" / f"{_key(folder)}.json")
    with console.progress(f"Reading {folder}"):
        files = {
            path.relative_to(folder).as_posix(): (path.stat().st_size, hashes.hash_of(path))
            for path in paths
        }
    hashes.save()
    return FileSet(folder.name, folder, files)


def place_on(node: Node, files: FileSet) -> tuple[Path, int]:
    """Copy a folder into another node's cache, unless the node has it at the same path.

    Return its path there, and how many bytes were sent.
    """
    # Each set of names has a folder of its own, so that no file of an older version is left in it.
    version = fingerprint(sorted(files.files))[:6]
    copy = f"{node.models.home}/sparkwheels/{_key(files.root)}-{version}"
    record = f"{copy}{HASH_RECORD}"
    has_links = any((files.root / name).is_symlink() for name in files.files)
    if not has_links and not missing_on(node, files, str(files.root), record):
        return files.root, 0
    return Path(copy), copy_files(node, files, copy, record)


def _key(folder: Path) -> str:
    return f"{folder.name}-{fingerprint(str(folder))[:12]}"
