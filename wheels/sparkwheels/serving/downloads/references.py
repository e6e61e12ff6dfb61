"""Find the further repositories that a model's own files name."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.serving.model_recipes.origin import HUB_ID

CONFIGS = (
    "config.json",
    "tokenizer_config.json",
    "preprocessor_config.json",
    "processor_config.json",
)


def named_in(folder: Path, source: ModelSource, flags: Sequence[str]) -> list[ModelSource]:
    """Return the repositories of a model's remote code, and the model that a speculator serves."""
    found = []
    if vllm_flags.has_flag(flags, "--trust-remote-code"):
        revision = vllm_flags.value_of(flags, "--code-revision") or ""
        # An entry of auto_map is MODULE.CLASS, with REPOSITORY-- in front if it lies elsewhere.
        entries = json.dumps([_read(folder / name).get("auto_map") for name in CONFIGS])
        repositories = re.findall(rf'"({HUB_ID})--\w+\.\w+"', entries)
        repositories += [source.repository] if revision and source.repository else []
        found += [ModelSource("code", name, revision, name) for name in repositories]
    if source.role == "model":
        match _read(folder / "config.json"):
            case {"speculators_config": {"verifier": {"name_or_path": str(name)}}}:
                if re.fullmatch(HUB_ID, name):
                    found.append(ModelSource("model", name, repository=name))
    return found


def _read(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):  # vLLM says best what is wrong with the file.
        return {}
    return document if isinstance(document, dict) else {}
