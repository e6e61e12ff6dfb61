"""Key each cache of kernels that are compiled at run time by what those kernels depend on.

The keys go into an image's labels, so a host that has only the image can name its caches.
"""

from pathlib import Path

from sparkwheels.core import wheelfile
from sparkwheels.core.release import Release
from sparkwheels.profile import Profile
from sparkwheels.util.frozen import fingerprint

LABEL = "sparkwheels.jit."  # And then a cache's name.
# Each cache's folder, under the one that holds them all.
CACHES = {
    "flashinfer": "flashinfer",
    "kernels": "kernels",
    "vllm": "vllm",
    "models": "vllm/modelinfos",
}
# The beginnings of the names of the CUDA toolkit's packages, and of those that kernels link to.
TOOLKIT = ("nvidia-", "cuda-", "torch", "apache-tvm-ffi", "triton", "flashinfer")
KERNEL_LIBRARIES = ("b12x", "humming", "quack", "tilelang")
# These hold compiled kernels only, and so have no part in a graph.
PREBUILT = ("flashinfer-jit-cache", "flashinfer-cubin")
# The parts of vLLM that decide what a model's class supports: the classes, their bases and
# decorators, and the code that inspects them.
MODEL_CODE = (
    "vllm/model_executor/",
    "vllm/models/",
    "vllm/multimodal/",
    "vllm/compilation/decorators.py",
    "vllm/utils/func_utils.py",
)
LAYERS = "vllm/model_executor/layers/"  # A model contains these, but inherits from none.


def hash_model_code(vllm_wheel: Path) -> str:
    members = wheelfile.members(vllm_wheel)
    record = wheelfile.read(members[f"{wheelfile.dist_info(members)}/RECORD"]).decode()
    rows = [row for row in record.splitlines() if row.startswith(MODEL_CODE)]
    return fingerprint([row for row in rows if not row.startswith(LAYERS)])


def labels(profile: Profile, release: Release, model_code: str) -> dict[str, str]:
    """Return each cache's key, by its label. `model_code` is from `hash_model_code`."""

    def pins(*beginnings: str) -> list[list[str]]:
        return [[p.name, p.version] for p in release.dependencies if p.name.startswith(beginnings)]

    toolkit = [release.base, release.cpu, release.python, pins(*TOOLKIT), profile.image.replace]
    wheels = {wheel.name: wheel.key for wheel in release.wheels if wheel.name not in PREBUILT}
    vllm = [[w.version.partition("+")[0], w.source] for w in release.wheels if w.name == "vllm"]
    inputs = {
        "flashinfer": [toolkit, wheels.get("flashinfer-python")],
        "kernels": [toolkit, wheels.get("triton"), pins(*KERNEL_LIBRARIES)],
        # A graph is traced through the Python of any package.
        "vllm": [toolkit, wheels, [[pin.name, pin.version] for pin in release.dependencies]],
        # What each model's class supports. vLLM itself notices a change only to the class's file.
        "models": [toolkit, vllm, model_code, {**wheels, "vllm": ""}],
    }
    return {LABEL + cache: fingerprint(inputs[cache])[:12] for cache in CACHES}
