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
from sparkwheels.deploy.shipping.copy_files import FileSet, NodeCopy, copy_files
from sparkwheels.engines.commands import Mount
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


def place_on(node: Node, models: Sequence[CachedModel], view: FileSet) -> NodeCopy:
    """Send a node what it lacks of a repository and its view. This machine has both already."""
    folder = models[0].root.name
    root, inside = f"{node.models.hub}/{folder}", f"{CONTAINER_HUB}/{folder}"
    view_root, sent = f"{node.models.home}/{VIEWS}/{view.root.name}", 0
    if not node.host.is_local:
        sent = sum(_send_originals(node, model.originals(), root) for model in models)
        sent += copy_files(node, view, view_root, f"{view_root}{HASH_RECORD}")
    blobs = [f"{root}/{blob}" for model in models for blob in model.originals().files]
    mounts = [Mount(view_root, inside), Mount(f"{root}/blobs", f"{inside}/blobs")]
    for text, real_path in remote.call(node.host, CACHE_EDITS, "linked_blobs", paths=blobs).items():
        mounts.append(Mount(real_path, os.path.normpath(os.path.join(inside, "blobs", text))))
    return NodeCopy(mounts, blobs, sent)


def _send_originals(node: Node, originals: FileSet, root: str) -> int:
    """Copy the Hub's files into a node's cache, and keep any that were edited there."""
    kept = remote.call(node.host, CACHE_EDITS, "protect", root=root, links=originals.links)
    links = {name: target for name, target in originals.links.items() if name not in kept}
    return copy_files(node, replace(originals, links=links), root, f"{root}/{HASH_RECORD}")
