"""FlashInfer's kernels, compiled ahead of time by sparkwheels."""

import json
from pathlib import Path
from types import SimpleNamespace

_DIRECTORY = Path(__file__).with_name("jit_cache")
__version__, _ARCHS = json.loads(Path(__file__).with_name("build.json").read_text())


def get_jit_cache_dir() -> str:
    """What FlashInfer 0.6 asks for."""
    return str(_DIRECTORY)


def get_jit_cache_providers() -> list[SimpleNamespace]:
    """What FlashInfer 0.7 asks for."""
    provider = SimpleNamespace(
        provider_id="sparkwheels",
        distribution="flashinfer-jit-cache",
        version=__version__,
        jit_cache_dir=_DIRECTORY,
        cuda_architectures=_ARCHS,
        modules=[path.name for path in _DIRECTORY.iterdir()],
    )
    return [provider]
