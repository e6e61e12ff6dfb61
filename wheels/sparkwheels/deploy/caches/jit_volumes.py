"""The volumes in which containers keep what they compile at run time."""

import re
from contextlib import suppress

from sparkwheels.deploy.hosts.images import StoredImage
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.engines.commands import ContainerSpec, EngineClient, Mount
from sparkwheels.image import jit_keys, mods, naming
from sparkwheels.util import process

PREFIX = "sparkwheels-jit-"
ROOT = "/var/cache/sparkwheels"
BUILD_LOG = "built.jsonl"  # In FlashInfer's volume: a line for each module that was compiled.
BUILD_LOG_LINES = 10_000  # Every start adds its modules again, so the last lines have them all.
VARIABLES = {
    "VLLM_CACHE_ROOT": f"{ROOT}/vllm",  # Graphs that were traced from vLLM's Python.
    "FLASHINFER_WORKSPACE_BASE": f"{ROOT}/flashinfer",
    "FLASHINFER_JIT_BUILD_LOG": f"{ROOT}/flashinfer/{BUILD_LOG}",
    "VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR": f"{ROOT}/flashinfer/autotune",
    # Each of these files a kernel under a hash of its source.
    "TRITON_CACHE_DIR": f"{ROOT}/kernels/triton",
    "TORCHINDUCTOR_CACHE_DIR": f"{ROOT}/kernels/inductor",
    "DG_JIT_CACHE_DIR": f"{ROOT}/kernels/deep-gemm",
    "CUTE_DSL_CACHE_DIR": f"{ROOT}/kernels/cute-dsl",
    "TILELANG_CACHE_DIR": f"{ROOT}/kernels/tilelang",
    "B12X_COMPILE_CACHE_DIR": f"{ROOT}/kernels/b12x",
    "HUMMING_CACHE_DIR": f"{ROOT}/kernels/humming",
    "QUACK_CACHE_DIR": f"{ROOT}/kernels/quack",
    "TVM_FFI_CACHE_DIR": f"{ROOT}/kernels/tvm-ffi",
    "CUDA_CACHE_PATH": f"{ROOT}/kernels/driver",
    "CUDA_CACHE_MAXSIZE": str(4 << 30),  # The most that the driver allows.
}


def volumes(image: StoredImage) -> dict[str, str]:
    """Return the volumes for a container of this image, by the path at which each is mounted."""
    content = image.content[:12]
    # A mod may edit any source, so an image with mods shares caches only with the same mods.
    has_mods = naming.MODS_LABEL in image.labels
    suffix = f"-{_label(image, mods.KEY_LABEL)[:12] or content}" if has_mods else ""
    found = {ROOT: f"{PREFIX}{_label(image, naming.RELEASE_LABEL) or content}{suffix}"}
    for cache, folder in jit_keys.CACHES.items():
        if key := _label(image, jit_keys.LABEL + cache):
            found[f"{ROOT}/{folder}"] = f"{PREFIX}{cache}-{key}{suffix}"
    return found


def mounts(image: StoredImage) -> list[Mount]:
    return [Mount(name, inside, "rw") for inside, name in volumes(image).items()]


def read_build_logs(node: Node, image: StoredImage) -> str:
    """Return the records of the FlashInfer modules that this image has compiled on a node."""
    names = volumes(image)
    own = names.get(f"{ROOT}/flashinfer")
    volume, log = (own, BUILD_LOG) if own else (names[ROOT], f"flashinfer/{BUILD_LOG}")
    found = node.client.volumes(volume)  # With mods or without.
    logs = [Mount(name, f"/logs/{number}") for number, name in enumerate(found)]
    script = f"tail -qn {BUILD_LOG_LINES} /logs/*/{log} 2>/dev/null; true"
    return node.client.run(ContainerSpec(image.id, ["sh", "-c", script], mounts=logs))


def prune(program: str, dropped_tags: set[str], dry_run: bool) -> list[str]:
    """Remove the volumes that no image would mount, once those with these tags are gone."""
    client = EngineClient(program)
    try:
        ours = set(client.volumes(PREFIX))
        inspections = client.images() if ours else []
    except process.CommandFailed:  # The engine is not running.
        return []
    for image in (StoredImage.from_inspection(inspection, program) for inspection in inspections):
        if not dropped_tags.issuperset(image.tags):
            ours -= set(volumes(image).values())
    if dry_run:
        return sorted(ours)
    removed = []
    for name in sorted(ours):
        with suppress(process.CommandFailed):  # A container is using it.
            client.remove_volume(name)
            removed.append(name)
    return removed


def _label(image: StoredImage, name: str) -> str:
    """Return a label's value, if it is safe in a volume's name."""
    value = image.labels.get(name, "")
    return value if re.fullmatch(r"[0-9A-Za-z_.-]+", value) else ""
