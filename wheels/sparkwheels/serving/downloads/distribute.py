"""Bring all that a server reads to every node: download it once, and copy it to the others."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.deploy.hosts.remote import do_each
from sparkwheels.deploy.shipping.copy_files import NodeCopy
from sparkwheels.engines.commands import Mount
from sparkwheels.scripts import inspect_host
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.downloads import folders, hub_mounts, references
from sparkwheels.serving.downloads.download import CachedModel, download_model
from sparkwheels.serving.downloads.listing import Wanted
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.serving.model_recipes.resolve import ModelSpec
from sparkwheels.util.errors import BadInput


@dataclass(frozen=True)
class Distributed:
    """One repository or folder, now on every node."""

    model: str
    state: str  # What is known of it, to follow "MODEL is".
    size: int
    copies: dict[Host, NodeCopy] = field(default_factory=dict)
    downloaded: int = 0
    commit: str | None = None
    edited: list[str] = field(default_factory=list)  # The files that the user has changed.

    @property
    def sent(self) -> dict[str, int]:
        """The bytes that each other host was sent."""
        return {host.name: copy.sent for host, copy in self.copies.items() if not host.is_local}


def require_inputs(spec: ModelSpec) -> None:
    """Refuse a recipe whose mods, volumes or model folders are not on this machine."""
    if lost := [mod.name for mod in spec.mods if not mod.folder]:
        raise BadInput(
            f"{spec.name} needs the mods {', '.join(lost)}, which were not found",
            "Clone the recipe's repository and run this there, or name it in models.toml. "
            f"To start without one, add --skip-mod {lost[0]}",
        )
    _require_folders(spec)


def distribute(home: Home, spec: ModelSpec, nodes: Sequence[Node]) -> list[Distributed]:
    """Bring the nodes the model, and then every other repository and folder that it needs."""
    _require_folders(spec)
    cache = inspect_host.models()
    results = {
        repository: _share_repository(models, Path(cache["home"]), nodes)
        for repository, models in _download_all(spec, Path(cache["hub"])).items()
    }
    for source in spec.sources:
        if source.directory and source.name not in results:
            results[source.name] = _share_source(home, source, nodes)
    model = spec.sources[0].repository or spec.model
    first = results.pop(model, Distributed(model, "expected in the image", 0))
    volumes = [
        _share_folder(home, volume.source, volume.destination, nodes)
        for volume in spec.volumes
        if volume.named_by == "collection"
    ]
    return [first, *results.values(), *volumes]


def mounts_on(host: Host, spec: ModelSpec, results: Sequence[Distributed]) -> list[Mount]:
    """Return all that a server must mount on a host, given the results of `distribute`."""
    mounts = [mount for each in results if each.copies for mount in each.copies[host].mounts]
    for volume in spec.volumes:
        holds_model = any(source.volume == volume for source in spec.sources)
        # The user's own recipe names the same path on every node, but others get a model's copy.
        if volume.named_by == "recipe" and (host.is_local or not holds_model):
            mounts.append(volume.mount._replace(mode="ro") if holds_model else volume.mount)
    by_target: dict[str, Mount] = {}
    for mount in mounts:  # Keep the first mount of each path, because an engine refuses a second.
        by_target.setdefault(os.path.normpath(mount.target), mount)
    return list(by_target.values())


def _require_folders(spec: ModelSpec) -> None:
    for source in spec.sources:
        if source.directory:
            folders.require_whole(source)
    for volume in spec.volumes:
        if not volume.source.exists():
            hint = "Make it, or correct the recipe's `volumes`."
            raise BadInput(f"{spec.name} mounts {volume.source}, which is not there", hint)


def _download_all(spec: ModelSpec, cache: Path) -> dict[str, list[CachedModel]]:
    """Download each repository that the command or its models name. Return their revisions."""
    load_format = vllm_flags.value_of(spec.flags, "--load-format") or "auto"
    cached: dict[Wanted, CachedModel] = {}

    def bring(source: ModelSource) -> Path | None:
        if not source.repository:
            return source.directory
        has_random_weights = load_format == "dummy" and source.role != "adapter"
        weights = source.has_weights and not has_random_weights
        revision = source.revision or "main"
        wanted = Wanted(source.repository, revision, weights, source.quantisation, load_format)
        whole = replace(wanted, weights=True)
        if whole in cached:
            return cached[whole].snapshot
        if wanted not in cached:
            cached[wanted] = download_model(wanted, cache)
        return cached[wanted].snapshot

    for source in spec.sources:
        folder = bring(source)
        for further in references.named_in(folder, source, spec.flags) if folder else ():
            bring(further)
    repositories: dict[str, list[CachedModel]] = {}
    for wanted, model in cached.items():
        repositories.setdefault(wanted.repository, []).append(model)
    return repositories


def _share_repository(
    models: Sequence[CachedModel], cache_home: Path, nodes: Sequence[Node]
) -> Distributed:
    view, first = hub_mounts.make_view(models, cache_home), models[0]
    copies = _on_each(nodes, lambda node: hub_mounts.place_on(node, models, view))
    edited = [name for model in models for name in model.edited]
    state = "complete and verified"
    if not first.listing.is_from_hub:
        state = "whole, as far as can be told without the Hub"
    elif edited:
        state = f"complete, with your edits of {', '.join(edited)}"
    name = ":".join(filter(None, [first.wanted.repository, first.wanted.quantisation]))
    blobs = {file for model in models for file in model.listing.files.values()}
    size = sum(size for size, _ in blobs)
    downloaded = sum(model.downloaded for model in models)
    return Distributed(name, state, size, copies, downloaded, first.listing.commit, edited)


def _share_source(home: Home, source: ModelSource, nodes: Sequence[Node]) -> Distributed:
    assert source.directory
    if source.volume and source.volume.named_by == "user":  # --volume mounts it on every node.
        size = sum(path.stat().st_size for path in folders.files_in(source.directory))
        return Distributed(source.name, "in your volume", size)
    return _share_folder(home, source.directory, source.name, nodes)


def _share_folder(home: Home, path: Path, inside: str, nodes: Sequence[Node]) -> Distributed:
    """Have a folder, or a single file, appear read-only at `inside` in every container."""
    folder, paths = (path, folders.files_in(path)) if path.is_dir() else (path.parent, [path])
    is_all_local = all(node.host.is_local for node in nodes)
    files = None if is_all_local else folders.describe(home, folder, paths)

    def place_on(node: Node) -> NodeCopy:
        if files and not node.host.is_local:
            root, sent = folders.place_on(node, files)
            links = []  # A copy has plain files.
        else:
            root, sent, links = folder, 0, folders.link_mounts(path, inside)
        mounts = [Mount(root / path.relative_to(folder), inside), *links]
        return NodeCopy(mounts, [str(root / each.relative_to(folder)) for each in paths], sent)

    size = sum(each.stat().st_size for each in paths)
    return Distributed(str(path), "on every node", size, _on_each(nodes, place_on))


def _on_each(nodes: Sequence[Node], place_on: Callable[[Node], NodeCopy]) -> dict[Host, NodeCopy]:
    return dict(do_each(lambda node: (node.host, place_on(node)), nodes))
