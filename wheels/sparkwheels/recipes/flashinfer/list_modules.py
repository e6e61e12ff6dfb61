"""Runs in the builder: write the build files of FlashInfer's chosen modules, and list them."""

import hashlib
import inspect
import json
import re
import sys
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from flashinfer import aot
from flashinfer.jit import env


def tolerate_missing_headers(lacking: set[str]) -> None:
    """A few modules include headers from the cubin server. One of them must not stop the rest."""

    def tolerant(name: str, generate: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return generate(*args, **kwargs)
            except RuntimeError as error:
                if "FLASHINFER_NO_DOWNLOAD" not in str(error):
                    raise
                lacking.add(name)
                return SimpleNamespace(name="")

        return call

    for attribute, value in list(vars(aot).items()):
        if match := re.fullmatch(r"gen_(\w+)_module", attribute):
            setattr(aot, attribute, tolerant(match[1], value))


def all_specs() -> dict[str, Any]:
    config = aot.get_default_config() | {"sm_capabilities": aot.detect_sm_capabilities()}
    parameters = inspect.signature(aot.gen_all_modules).parameters
    listed = aot.gen_all_modules(*(config[name.rstrip("_")] for name in parameters))
    specs = {spec.name: spec for spec in listed if spec.name}
    # On any sm_12x the runtime asks for the family's quantiser, and never for the GPU's own.
    if hasattr(aot, "gen_fp4_quantization_sm120f_module"):
        for unused in ("fp4_quantization_120", "fp4_quantization_121"):
            if specs.pop(unused, None):
                family = aot.gen_fp4_quantization_sm120f_module()
                specs[family.name] = family
    return specs


def digest(spec: Any, root: str) -> str:
    """Of a module's commands and generated sources, wherever the build directory is."""
    generated = env.FLASHINFER_GEN_SRC_DIR.resolve()
    folders = {Path(source).resolve().parent for source in spec.sources}
    folders |= {Path(folder).resolve() for folder in spec.extra_include_dirs or ()}
    paths = {*spec.ninja_path.parent.iterdir()}
    for folder in folders:
        if folder.is_relative_to(generated):
            paths |= {*(folder.glob("*.*h") if folder == generated else folder.rglob("*"))}
    paths |= {
        Path(s).resolve() for s in spec.sources if Path(s).resolve().is_relative_to(generated)
    }
    hashed = hashlib.sha256()
    for path in sorted(filter(Path.is_file, paths)):
        hashed.update(f"{path.name}\0".encode() + path.read_bytes().replace(root.encode(), b""))
    return hashed.hexdigest()


def main(root: str, patterns: str) -> None:
    def is_wanted(name: str) -> bool:
        wanted, unwanted = (any(fnmatchcase(name, p) for p in ps) for ps in json.loads(patterns))
        return wanted and not unwanted

    lacking: set[str] = set()
    tolerate_missing_headers(lacking)
    specs = all_specs()
    print("FlashInfer's modules:", *sorted(specs), sep="\n  ")
    chosen = []
    for name, spec in specs.items():
        if is_wanted(name):
            spec.write_ninja()
            outputs = (
                line.split()[1]
                for line in spec.ninja_path.read_text().splitlines()
                if line.startswith("build ")
            )
            chosen.append(
                {
                    "name": name,
                    "ninja": str(spec.ninja_path),
                    "output": str(spec.jit_library_path),
                    "objects": [output.rstrip(":") for output in outputs if output.endswith(".o:")],
                    "digest": digest(spec, root),
                }
            )
    listing = {"all": list(specs), "chosen": chosen, "lacking": sorted(filter(is_wanted, lacking))}
    Path(root, "modules.json").write_text(json.dumps(listing))


if __name__ == "__main__":
    main(*sys.argv[1:])
