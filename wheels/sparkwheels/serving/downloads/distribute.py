"""Bring all that a server reads to every node: download it once, and copy it to the others."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.deploy.hosts.remote import do_each
from sparkwheels.scripts import inspect_host
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.downloads import folders, hub_mounts, references
from sparkwheels.serving.downloads.download import CachedModel, download_model
from sparkwheels.serving.downloads.listing import Wanted
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.serving.model_recipes.resolve import ModelSpec
from sparkwheels.serving.model_recipes.volumes import Volume
from sparkwheels.util.errors import BadInput


@dataclass(frozen=True)
class Distributed:
    """One repository or folder, now on every node."""

    model: str
    state: str  # What is known of it, to follow "MODEL is".
    size: int
    sent: dict[str, int]  # Bytes, for each host but this one.
    volumes: dict[str, list[str]]  # By host: what a container must mount.
    weights: dict[str, list[str]]  # By host: the paths of its files there.
    downloaded: int = 0
    commit: str | None = None
    edited: list[str] = field(default_factory=list)  # The files that the user has changed.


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
    """Bring the model to the nodes, with every other repository and folder that it needs.

    The first result is the model's. Together, their volumes are all that a server must mount.
    """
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
    in_image = Distributed(model, "expected in the image", 0, {}, {}, {})
    ordered = [results.pop(model, in_image), *results.values()]
    for volume in spec.volumes:
        if volume.named_by == "collection":
            ordered.append(_share_folder(home, volume.source, volume.destination, nodes))
        else:
            ordered[0] = _with_volume(ordered[0], volume, spec, nodes)
    return _without_repeated_mounts(ordered)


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

    def share(node: Node) -> tuple[int, list[str], list[str]]:
        sent = 0 if node.host.is_local else hub_mounts.send(node, models, view)
        return sent, *hub_mounts.mounts(node, models, view)

    sent, volumes, weights = {}, {}, {}
    for node, shared in zip(nodes, do_each(share, nodes), strict=True):
        count, volumes[node.host.name], weights[node.host.name] = shared
        if not node.host.is_local:
            sent[node.host.name] = count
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
    return Distributed(
        name, state, size, sent, volumes, weights, downloaded, first.listing.commit, edited
    )


def _share_source(home: Home, source: ModelSource, nodes: Sequence[Node]) -> Distributed:
    assert source.directory
    if source.volume and source.volume.named_by == "user":  # --volume mounts it on every node.
        size = sum(path.stat().st_size for path in folders.files_in(source.directory))
        return Distributed(source.name, "in your volume", size, {}, {}, {})
    return _share_folder(home, source.directory, source.name, nodes)


def _share_folder(home: Home, path: Path, inside: str, nodes: Sequence[Node]) -> Distributed:
    """Have a folder, or a single file, appear read-only at `inside` in every container."""
    folder, paths = (path, folders.files_in(path)) if path.is_dir() else (path.parent, [path])
    places = {node.host.name: folders.Placed(str(folder)) for node in nodes}
    others = [node for node in nodes if not node.host.is_local]
    if others:
        files = folders.describe(home, folder, paths)
        copies = do_each(partial(folders.place_on, files=files), others)
        places |= {node.host.name: copy for node, copy in zip(others, copies, strict=True)}
    volumes, weights = {}, {}
    for node in nodes:
        root = Path(places[node.host.name].path)
        mounts = {inside: str(root / path.relative_to(folder))}
        if node.host.is_local:
            mounts |= folders.link_mounts(path, inside)
        volumes[node.host.name] = [f"{source}:{target}:ro" for target, source in mounts.items()]
        weights[node.host.name] = [str(root / each.relative_to(folder)) for each in paths]
    sent = {node.host.name: places[node.host.name].sent for node in others}
    size = sum(each.stat().st_size for each in paths)
    return Distributed(str(path), "on every node", size, sent, volumes, weights)


def _with_volume(
    model: Distributed, volume: Volume, spec: ModelSpec, nodes: Sequence[Node]
) -> Distributed:
    """Add a volume of the user's own recipe, which names the same path on every node."""
    holds_model = any(source.volume == volume for source in spec.sources)
    mode = "ro" if volume.read_only or holds_model else "rw"
    volumes = dict(model.volumes)
    for node in nodes:
        if node.host.is_local or not holds_model:  # Other nodes have a copy of the model instead.
            mount = f"{volume.source}:{volume.destination}:{mode}"
            volumes[node.host.name] = [*volumes.get(node.host.name, ()), mount]
    return replace(model, volumes=volumes)


def _without_repeated_mounts(results: Sequence[Distributed]) -> list[Distributed]:
    """Keep the first mount of each path in a container, because an engine refuses a second."""
    seen: set[tuple[str, str]] = set()

    def is_new(host: str, volume: str) -> bool:
        place = (host, os.path.normpath(volume.split(":")[-2]))
        is_first = place not in seen
        seen.add(place)
        return is_first

    return [
        replace(
            result,
            volumes={
                host: [volume for volume in volumes if is_new(host, volume)]
                for host, volumes in result.volumes.items()
            },
        )
        for result in results
    ]
