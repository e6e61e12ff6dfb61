"""Find or fetch a model's small files: its configuration and tokenizer, and never its weights."""

import json
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sparkwheels.core.home import Home
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput, Unreachable, about
from sparkwheels.util.frozen import fingerprint

SMALL = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja")
CODE = "*.py"
MAX_BYTES = 100 << 20  # For one small file, and for a safetensors header.
FRESH_SECONDS = 86400  # For this long, the Hub is not asked again.
CONFIGS = ("config.json", "params.json", "tokenizer_config.json")


def locate(home: Home, source: ModelSource, *, offline: bool = False) -> Path:
    """Return a folder that has a source's small files."""
    revision = source.revision or "main"
    folder = source.directory or _from_hub(home, source.repository, revision, offline)
    if source.role == "model" and not any((folder / name).is_file() for name in CONFIGS):
        raise BadInput(f"{source.name} has no config.json", "Name the folder that holds the model.")
    return folder


def identity(folder: Path) -> str:
    """Return a hash that changes whenever one of the model's files does."""
    paths = _matching(folder, *SMALL, CODE, "*.safetensors")
    return fingerprint([(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in paths])


def stage(folder: Path, destination: Path, *, with_code: bool) -> None:
    """Copy what vLLM reads before it loads weights. Of safetensors files, that is the header."""
    destination.mkdir(parents=True, exist_ok=True)
    for path in _matching(folder, *SMALL, *([CODE] if with_code else [])):
        if path.stat().st_size <= MAX_BYTES:
            data = path.read_bytes()
            if path.name == "config.json":
                _require_object(path, data)
            (destination / path.name).write_bytes(data)
    for path in _matching(folder, "*.safetensors"):
        with path.open("rb") as file:
            start = file.read(8)  # The header's length.
            length = int.from_bytes(start, "little")
            (destination / path.name).write_bytes(start + file.read(min(length, MAX_BYTES)))


def has_code(folder: Path) -> bool:
    return bool(_matching(folder, CODE))


def _matching(folder: Path, *globs: str) -> list[Path]:
    return sorted(path for glob in globs for path in folder.glob(glob) if path.is_file())


def _require_object(path: Path, data: bytes) -> None:
    try:
        if not isinstance(json.loads(data), dict):
            raise ValueError("it does not begin with {")
    except ValueError as error:
        raise BadInput(f"{path} is not valid JSON: {error}", "Download the model again.") from None


def _from_hub(home: Home, model: str, revision: str, offline: bool) -> Path:
    folder = home.cache / "model-files" / fingerprint([model, revision])[:16]
    if folder.exists() and (offline or time.time() - folder.stat().st_mtime < FRESH_SECONDS):
        return folder
    try:
        if offline:
            raise Unreachable(f"{model}'s files are not here", "Run this once without --offline.")
        with home.exclusive(f"model-{folder.name}", f"fetching {model}"):
            _download(model, revision, folder)
    except Unreachable:
        if kept := folder if folder.exists() else _downloaded_model(model, revision):
            return kept
        raise
    return folder


def _download(model: str, revision: str, folder: Path) -> None:
    import huggingface_hub as hub
    from huggingface_hub.errors import NotASafetensorsRepoError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    from sparkwheels.serving.downloads.listing import asking_hub

    disable_progress_bars()
    with console.progress(f"Fetching {model}'s configuration"), files.atomic(folder) as partial:
        with about(model), asking_hub(revision):
            hub.snapshot_download(
                model,
                revision=revision,
                local_dir=partial,
                allow_patterns=[*SMALL, CODE],
                ignore_patterns=["*/*"],
            )
            if _is_quantised(partial):
                with suppress(NotASafetensorsRepoError):  # Its weights are in another format.
                    metadata = hub.HfApi().get_safetensors_metadata(model, revision=revision)
                    _write_header(metadata, partial)
        files.remove(folder)


def _is_quantised(folder: Path) -> bool:
    config = folder / "config.json"
    return config.exists() and b'"quantization_config"' in config.read_bytes()


def _write_header(metadata: Any, folder: Path) -> None:
    """Write a safetensors file with no data. From it, vLLM learns which layers are quantised."""
    tensors = {
        name: asdict(tensor)
        for file in metadata.files_metadata.values()
        for name, tensor in file.tensors.items()
    }
    header = json.dumps(tensors).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)


def _downloaded_model(model: str, revision: str) -> Path | None:
    """Return the model's folder in the user's Hugging Face cache, if it is there."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(model, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) else None
