"""Key each cache of kernels that are compiled at run time by what those kernels depend on.

The keys go into an image's labels, so a host that has only the image can name its caches.
"""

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


def labels(profile: Profile, release: Release) -> dict[str, str]:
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
        # What each model's class supports. vLLM drops an entry when the model's file changes.
        "models": [toolkit, vllm],
    }
    return {LABEL + cache: fingerprint(inputs[cache])[:12] for cache in CACHES}
