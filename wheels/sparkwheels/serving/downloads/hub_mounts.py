"""Copy a repository to other nodes, and say how a server mounts it.

A server does not get the user's cache. It gets a repository's blobs, and a private view of them: a
small folder of links and refs. The view names only the verified commit and files, so a later
download cannot change what a server loads when it restarts.
"""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.deploy.shipping import file_store
from sparkwheels.deploy.shipping.copy_files import FileSet, copy_files
from sparkwheels.serving.downloads import cache_edits
from sparkwheels.serving.downloads.download import CachedModel
from sparkwheels.serving.downloads.listing import HASH_RECORD
from sparkwheels.serving.model_recipes.model_sources import CONTAINER_HUB
from sparkwheels.util import files
from sparkwheels.util.frozen import fingerprint

CACHE_EDITS = Path(cache_edits.__file__)
VIEWS = "sparkwheels/views"  # Under HF_HOME.


def make_view(models: Sequence[CachedModel], cache_home: Path) -> FileSet:
    """Lay out the view of one repository, of which `models` are the revisions in use."""
    # Code in a repository may ask for it by name alone, whichever revision was given.
    texts = {"blobs/.mount-point": "", "refs/main": models[0].listing.commit}
    links: dict[str, str] = {}
    edits, edited_paths = {}, {}
    for model in models:
        texts |= model.refs
        links |= model.originals().links
        for name, description in model.edited.items():
            edits[model.link_name(name)] = description
            edited_paths[model.link_name(name)] = (model.snapshot / name).resolve()
    links = {name: target for name, target in links.items() if name not in edits}
    name = f"{models[0].root.name}-{fingerprint([texts, links, edits])[:12]}"
    view = FileSet(models[0].wanted.repository, cache_home / VIEWS / name, edits, links, texts)
    for edit in file_store.missing(str(view.root), edits, f"{view.root}{HASH_RECORD}"):
        with files.atomic(view.root / edit) as partial:
            shutil.copyfile(edited_paths[edit], partial)
    file_store.link(str(view.root), links, texts)
    return view


def send(node: Node, models: Sequence[CachedModel], view: FileSet) -> int:
    """Copy what another node lacks of a repository, and return how many bytes were sent."""
    root, sent = f"{node.models.hub}/{models[0].root.name}", 0
    for model in models:
        originals = model.originals()
        kept = remote.call(node.host, CACHE_EDITS, "protect", root=root, links=originals.links)
        links = {name: target for name, target in originals.links.items() if name not in kept}
        sent += copy_files(node, replace(originals, links=links), root, f"{root}/{HASH_RECORD}")
    view_root = f"{node.models.home}/{VIEWS}/{view.root.name}"
    return sent + copy_files(node, view, view_root, f"{view_root}{HASH_RECORD}")


def mounts(node: Node, models: Sequence[CachedModel], view: FileSet) -> tuple[list[str], list[str]]:
    """Return a node's read-only volumes for a repository, and its paths of the weights."""
    folder = models[0].root.name
    root, inside = f"{node.models.hub}/{folder}", f"{CONTAINER_HUB}/{folder}"
    sources = {inside: f"{node.models.home}/{VIEWS}/{view.root.name}"}
    sources[f"{inside}/blobs"] = f"{root}/blobs"
    blobs = [blob for model in models for blob in model.originals().files]
    if node.host.is_local:
        linked = cache_edits.linked_blobs(root, blobs)
    else:
        linked = remote.call(node.host, CACHE_EDITS, "linked_blobs", root=root, blobs=blobs)
    for text, real_path in linked.values():
        sources[os.path.normpath(os.path.join(inside, "blobs", text))] = real_path
    volumes = [f"{source}:{destination}:ro" for destination, source in sources.items()]
    return volumes, [f"{root}/{blob}" for blob in blobs]
