"""Find every Hub repository and folder that a `vllm serve` command will read."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from sparkwheels.deploy.containers.launch import MODELS
from sparkwheels.image.naming import WORKSPACE_DIR
from sparkwheels.scripts import inspect_host
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.config_file import read_config
from sparkwheels.serving.model_recipes.model_recipe import MAX_LIST_ITEMS
from sparkwheels.serving.model_recipes.origin import HUB_ID, RecipeOrigin
from sparkwheels.serving.model_recipes.volumes import CACHE_MOUNTS, Volume
from sparkwheels.util.errors import BadInput

CONTAINER_HUB = f"{MODELS}/hub"
_SNAPSHOT_PATH = re.compile(
    rf"(?<![\w./-])(?:{'|'.join(map(re.escape, CACHE_MOUNTS))})/hub"
    r"(?P<rest>/models--(?P<folder>\w[\w.-]{0,200})/snapshots/(?P<commit>[0-9a-f]{40}))"
)

# vLLM reads weights from a model, a draft and an adapter, and only small files from the others.
Role = Literal["model", "draft", "adapter", "tokenizer", "config", "code"]


@dataclass(frozen=True)
class ModelSource:
    """A repository on the Hub, a folder on this machine, or (with neither) a path in the image."""

    role: Role
    name: str  # As vLLM is given it.
    revision: str = ""
    repository: str = ""
    directory: Path | None = None
    volume: Volume | None = None  # The one through which the container sees `directory`.

    @property
    def has_weights(self) -> bool:
        return self.role in ("model", "draft", "adapter")

    @property
    def quantisation(self) -> str:
        """As in vLLM, ID:QUANTISATION names one of a repository's GGUF files."""
        return self.name.partition(":")[2] if self.repository else ""


def use_our_cache(model: str, words: Sequence[str]) -> tuple[str, list[str]]:
    """Translate paths into another launcher's mount of the Hub cache.

    A model that is named by its snapshot's path becomes its Hub id and a revision.
    """
    words = [_SNAPSHOT_PATH.sub(rf"{CONTAINER_HUB}\g<rest>", word) for word in words]
    if snapshot := _SNAPSHOT_PATH.fullmatch(model.rstrip("/")):
        words = [*vllm_flags.without(words, "--revision"), "--revision", snapshot["commit"]]
        return snapshot["folder"].replace("--", "/"), words
    return _SNAPSHOT_PATH.sub(rf"{CONTAINER_HUB}\g<rest>", model), words


def named_by_flags(words: Sequence[str]) -> list[ModelSource]:
    """Return what the flags name besides the model, not yet located."""

    def value(flag: str) -> str:
        return vllm_flags.value_of(words, flag) or ""

    draft = _json_flag(words, "--speculative-config")
    draft_name = value("--spec-model") or draft.get("model")
    named: list[tuple[Role, Any, Any]] = [
        ("draft", draft_name, draft.get("revision")),
        ("tokenizer", value("--tokenizer"), value("--tokenizer-revision")),
        ("config", value("--hf-config-path"), value("--revision")),
        ("config", value("--generation-config"), value("--revision")),
    ]
    named += [("adapter", name, "") for name in _json_flag(words, "--default-mm-loras").values()]
    for flag, group in vllm_flags.grouped(words):
        if flag == "--lora-modules":  # Each value is NAME=PATH, or JSON.
            for item in vllm_flags.values_in(group):
                named.append(("adapter", _json(item).get("path") or item.partition("=")[2], ""))
    # With no slash, a draft is a method such as ngram, and a generation config is auto or vllm.
    return [
        ModelSource(role, name, str(revision or ""))
        for role, name, revision in named
        if isinstance(name, str) and name and ("/" in name or role in ("tokenizer", "adapter"))
    ]


def locate_sources(
    model: str,
    words: Sequence[str],
    origin: RecipeOrigin,
    volumes: Sequence[Volume],
    named_by_user: Sequence[str],
) -> tuple[list[ModelSource], list[str]]:
    """Return the sources, the model first, and the words with each relative path made absolute."""
    config_name = vllm_flags.value_of(words, vllm_flags.CONFIG_FILE) or ""
    config = read_config(config_name, [volume.mount for volume in volumes]) or {}
    with_config = [*chain(*config.values()), *words]
    revision = vllm_flags.value_of(with_config, "--revision") or ""
    named = [ModelSource("model", model, revision), *named_by_flags(with_config)]
    # Any other flag, such as a chat template, may name a file of a snapshot.
    snapshots = [match for word in words for match in _SNAPSHOT_PATH.finditer(word)]
    if len(named) + len(snapshots) > MAX_LIST_ITEMS:
        raise BadInput(f"its command names over {MAX_LIST_ITEMS} models", "Is it the right file?")
    sources, words = [], list(words)
    for source in named:
        namer = RecipeOrigin(source.name) if source.name in named_by_user else origin
        located = _locate(source, namer, volumes)
        if located.name != source.name and source.role != "model":
            words = [_rename(word, source.name, located.name) for word in words]
        sources.append(located)
    sources += [_in_snapshot(ModelSource("config", match[0]), match) for match in snapshots]
    return list(dict.fromkeys(sources)), words


def _locate(source: ModelSource, origin: RecipeOrigin, volumes: Sequence[Volume]) -> ModelSource:
    name = source.name
    if not name.startswith(("/", ".", "~")):
        if re.fullmatch(rf"({HUB_ID}|\w[\w.-]*)(:[\w.-]+)?", name):
            return replace(source, repository=name.partition(":")[0])
        if source.role == "model":
            raise BadInput(f"{name!r} is neither a Hub id nor a directory", "Correct `model`.")
        return source
    snapshot = _SNAPSHOT_PATH.match(name)
    is_users_directory = name == origin.label
    if snapshot and not is_users_directory:
        return _in_snapshot(source, snapshot)
    for volume in sorted(volumes, key=lambda volume: -len(volume.destination)):
        if directory := volume.on_host(name):
            return replace(source, directory=directory, volume=volume)
    if os.path.normpath(name).startswith(f"{WORKSPACE_DIR}/"):  # A mod may put it there.
        return source
    for mount in CACHE_MOUNTS:
        if name.startswith(f"{mount}/") and not os.path.exists(name):
            in_cache = inspect_host.models()["home"] + name.removeprefix(mount)
            return replace(source, directory=origin.host_path(in_cache))
    directory = origin.host_path(name)
    if source.role != "model" and not directory.is_dir():
        return source  # The image may have it.
    return replace(source, name=str(directory), directory=directory)


def _in_snapshot(source: ModelSource, path: re.Match[str]) -> ModelSource:
    return replace(source, repository=path["folder"].replace("--", "/"), revision=path["commit"])


def _rename(word: str, old: str, new: str) -> str:
    """Replace a path where it is a whole word, a value after `=`, or a string in JSON."""
    if word == old or word.endswith(f"={old}"):
        return word.removesuffix(old) + new
    return word.replace(json.dumps(old), json.dumps(new))


def _json(text: str) -> dict[str, Any]:
    document = vllm_flags.json_or_text(text)
    return document if isinstance(document, dict) else {}


def _json_flag(words: Sequence[str], flag: str) -> dict[str, Any]:
    """Read a flag that is given as JSON, or as --flag.KEY VALUE, which replaces all of the JSON."""
    fields = {
        vllm_flags.flag_name(group[0]).partition(".")[2]: " ".join(vllm_flags.values_in(group))
        for name, group in vllm_flags.grouped(words)
        if name == flag
    }
    whole = fields.pop("", "")
    return fields or _json(whole)
