"""Write the build files of the chosen FlashInfer modules, and describe them in modules.json."""

import hashlib
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from flashinfer import aot
from flashinfer.jit import env

if TYPE_CHECKING:
    from sparkwheels.recipes.flashinfer.listing import by_name
else:
    import by_name

Spec = Any  # FlashInfer's JitSpec: a module's name, sources and compiler flags.
ACTIVATIONS = ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul")
HOPPER_LAUNCHER = "fpA_intB_launcher_sm90.inl"


def main(root: str, choice: str) -> None:
    wanted, unwanted = json.loads(choice)

    def is_chosen(name: str) -> bool:
        return matches(name, wanted) and not matches(name, unwanted)

    lacking_headers: set[str] = set()
    specs = without_the_list(wanted) or upstream_list(lacking_headers)
    # Globs choose from that list. Any other module has to be named in full.
    named = {word for word in wanted if is_name(word)}
    unlisted = named - specs.keys() - lacking_headers
    generated, refused = generate_by_name(unlisted)
    specs |= generated
    chosen = [spec for name, spec in specs.items() if is_chosen(name)]
    listing = {
        "all": list(specs),
        "chosen": describe_all(chosen, root),
        "lacking": sorted(filter(is_chosen, lacking_headers)),
        "unavailable": sorted(filter(is_chosen, unlisted - specs.keys())),
        "refused": refused,
    }
    Path(root, "modules.json").write_text(json.dumps(listing))


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def is_name(word: str) -> bool:
    return not set(word) & set("*?[")


def without_the_list(wanted: Iterable[str]) -> dict[str, Spec] | None:
    """Generate the modules from their names alone, if possible. Listing all takes seconds."""
    specs = {}
    for name in wanted:
        try:
            if name in ACTIVATIONS:
                spec = aot.gen_act_and_mul_module(name.removesuffix("_and_mul"))
            else:
                spec = by_name.generate(name) or getattr(aot, f"gen_{name}_module")()
        except Exception:  # A glob, a generator that needs arguments, or one that refuses.
            return None
        if spec.name != name:
            return None
        specs[name] = spec
    return specs


def upstream_list(lacking_headers: set[str]) -> dict[str, Spec]:
    """Return the modules that FlashInfer puts into its own jit-cache for this arch."""
    tolerate_missing_headers(lacking_headers)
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
    print("The modules on FlashInfer's own list:", *sorted(specs), sep="\n  ")
    return specs


def tolerate_missing_headers(lacking_headers: set[str]) -> None:
    """Have a generator that needs headers from the cubin server note its name, and not raise."""

    def tolerant(name: str, generate: Callable[..., Spec]) -> Callable[..., Spec]:
        def call(*args: Any, **kwargs: Any) -> Spec:
            try:
                return generate(*args, **kwargs)
            except RuntimeError as error:
                # FlashInfer has no error type for this.
                if "FLASHINFER_NO_DOWNLOAD" not in str(error):
                    raise
                lacking_headers.add(name)
                return SimpleNamespace(name="")

        return call

    for attribute, value in list(vars(aot).items()):
        if match := re.fullmatch(r"gen_(\w+)_module", attribute):
            setattr(aot, attribute, tolerant(match[1], value))


def generate_by_name(names: set[str]) -> tuple[dict[str, Spec], dict[str, str]]:
    """Return the modules that FlashInfer can generate, and its reason for each that it refuses."""
    specs, refused = {}, {}
    for name in sorted(names):
        try:
            if spec := by_name.generate(name):
                specs[name] = spec
        except Exception as error:  # Its generators refuse with errors of any type.
            refused[name] = str(error) or type(error).__name__
    if unknown := names - specs.keys() - refused.keys():
        others = by_name.modules_without_arguments()
        specs |= {name: others[name] for name in sorted(unknown) if name in others}
    return specs, refused


def describe_all(chosen: Iterable[Spec], root: str) -> list[dict[str, Any]]:
    """Describe each library that has to be compiled, with the names of the modules it serves."""
    libraries: dict[str, dict[str, Any]] = {}
    for module in chosen:
        spec = by_name.with_same_code(module)
        if spec.name not in libraries:
            libraries[spec.name] = describe(spec, root) | {"names": []}
        libraries[spec.name]["names"].append(module.name)
    return list(libraries.values())


def describe(spec: Spec, root: str) -> dict[str, Any]:
    """Write a module's build file, and return what the recipe must know to run it."""
    spec.sources = [source for source in spec.sources if not is_dead_stub(source, spec)]
    # FlashInfer lists CUTLASS's generated files in directory order, which differs between hosts.
    spec.sources.sort(key=lambda path: str(path) if path.name.endswith(".generated.cu") else "")
    spec.write_ninja()
    return {
        "ninja": str(spec.ninja_path),
        "output": str(spec.jit_library_path),
        "objects": re.findall(r"^build (\S+\.o):", spec.ninja_path.read_text(), re.MULTILINE),
        "digest": digest(spec, root),
    }


def is_dead_stub(source: Path, spec: Spec) -> bool:
    """Say whether this is one of the fused MoE's files for Hopper's dense mixed-input GEMM.

    They are half of that module's files. Nothing in it calls their functions, which without
    Hopper's flag only throw an error.
    """
    return (
        source.name.endswith(".generated.cu")
        and "-DCOMPILE_HOPPER_TMA_GEMMS" not in spec.extra_cuda_cflags
        and re.findall(r'#include "(?:.*/)?(.*)"', source.read_text()) == [HOPPER_LAUNCHER]
    )


def digest(spec: Spec, root: str) -> str:
    """Hash a module's commands and generated sources, leaving out the build directory's path."""
    hashed = hashlib.sha256()
    paths = {*spec.ninja_path.parent.iterdir(), *generated_files(spec)}
    for path in sorted(filter(Path.is_file, paths)):
        hashed.update(f"{path.name}\0".encode() + path.read_bytes().replace(root.encode(), b""))
    return hashed.hexdigest()


def generated_files(spec: Spec) -> set[Path]:
    """Return the files that FlashInfer wrote for this module, and none that it wrote for others."""
    shared = env.FLASHINFER_GEN_SRC_DIR.resolve()
    sources = [Path(source).resolve() for source in spec.sources]
    includes = [Path(folder).resolve() for folder in spec.extra_include_dirs or ()]
    folders = {*(source.parent for source in sources), *includes}
    found = {source for source in sources if shared in source.parents}
    for folder in folders:
        if shared in folder.parents:
            found.update(folder.rglob("*"))
    if shared in folders:
        text = "".join(source.read_text() for source in sources)
        found.update(header for header in shared.glob("*.*h") if header.name in text)
    return found


if __name__ == "__main__":
    main(*sys.argv[1:])
