"""Checks that each shared library that a binary needs comes from the set, the base or the driver.

The wheels of dependencies are not opened, so tables say which of them brings which library.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from sparkwheels.audit.kernels import join
from sparkwheels.audit.packages import Package
from sparkwheels.audit.report import Finding
from sparkwheels.audit.stack import Stack

FROM_DRIVER = re.compile(r"libcuda\.so\.1$|lib(nvidia-[\w-]+|nvcuvid|cudadebugger)\.so\.1$")
# What every Ubuntu or Debian with Python has.
FROM_BASE = re.compile(
    r"""(?x) ld-linux | libpython3 | lib(c|m|stdc\+\+|tinfo)\.so\.6$ | lib(dl|resolv)\.so\.2$
    | lib(rt|util|gcc_s|z|zstd|uuid|crypt|mvec|anl|expat)\.so\.1$ | lib(pthread|sqlite3)\.so\.0$
    | lib(ssl|crypto)\.so\.3$ | liblzma\.so\.5$ | libffi\.so\.8$ | libbz2\.so\.1(\.0)?$"""
)
# System packages that bring a library, besides those named after it.
BROUGHT_BY = {
    "libatomic": ("g++", "gcc", "build-essential"),
    "libgomp": ("g++", "gcc", "build-essential"),
    "libibverbs": ("ibverbs-providers", "rdma-core"),
    "libmlx5": ("ibverbs-providers", "libibverbs-dev"),
}
TORCH_LIBRARY = re.compile(r"lib(torch\w*|c10\w*|shm|caffe2_nvrtc)\.so$|libgomp\.so\.1$")
# NVIDIA's projects, by library. These libraries carry CUDA's major version in their names.
CUDA_VERSIONED = {
    "libcudart": "nvidia-cuda-runtime",
    "libcublas": "nvidia-cublas",
    "libcublasLt": "nvidia-cublas",
    "libcupti": "nvidia-cuda-cupti",
    "libnvJitLink": "nvidia-nvjitlink",
    "libnvrtc": "nvidia-cuda-nvrtc",
}
# These are installed with torch. OWN_NUMBERS maps their versions to CUDA's, where the two differ.
WITH_TORCH = re.compile(
    r"lib(cudnn\w*|cufft|cufile|curand|cusolver|cusparse\w*|nccl|nvshmem_host)$"
)
OWN_NUMBERS = {"libcufft": {"11": 12, "12": 13}, "libcusolver": {"11": 12, "12": 13}}


def library_findings(
    packages: Sequence[Package], dependencies: Mapping[str, str], stack: Stack
) -> Iterator[Finding]:
    providers = _Providers(packages, dependencies, stack)
    for package in packages:
        for path, binary in package.contents.binaries.items():
            if missing := [name for name in binary.needed if not providers.have(name)]:
                yield Finding(id=f"missing-library:{path}", message=providers.why(path, missing))


class _Providers:
    """All that can bring a shared library to where the set runs."""

    def __init__(
        self, packages: Sequence[Package], dependencies: Mapping[str, str], stack: Stack
    ) -> None:
        self._stack = stack
        self._shipped = {
            name
            for package in packages
            for path, binary in package.contents.binaries.items()
            for name in (PurePosixPath(path).name, binary.soname)
        }
        # Without a lock, assume that the wheels' own requirements are installed, and torch.
        self._versions = {str(canonicalize_name(name)): v for name, v in dependencies.items()}
        self._locked = bool(dependencies)
        if not self._locked:
            required = (each.name for package in packages for each in package.requirements())
            self._versions = dict.fromkeys(("torch", *required), "")
        self._versions |= {package.name: str(package.version) for package in packages}
        torch_cuda = re.search(r"\+cu(\d\d)\d", self._versions.get("torch", ""))
        runtime = self._versions.get("nvidia-cuda-runtime", "").partition(".")[0]
        self._cuda = int(runtime or (torch_cuda[1] if torch_cuda else stack.cuda))

    def have(self, library: str) -> bool:
        stem, _, number = library.partition(".so.")
        if library in self._shipped or FROM_DRIVER.match(library) or FROM_BASE.match(library):
            return True
        if stem in CUDA_VERSIONED or WITH_TORCH.match(stem):
            return self._have_cuda_library(stem, number)
        if TORCH_LIBRARY.match(library) and "torch" in self._versions:
            return True
        if not self._locked and not number:
            return True  # Such a library usually lies in a wheel, and only a lock lists them all.
        name = stem.removesuffix(".so").lower()
        return self._stack.custom_base or self._from_apt(name) or self._from_project(name)

    def why(self, path: str, missing: Sequence[str]) -> str:
        message = f"{path} needs {join(missing)}, which no wheel, the base or the driver provides"
        built_for = {_cuda_major(*name.partition(".so.")[::2]) for name in missing}
        if others := built_for - {None, self._cuda}:
            return f"{message}: it was built for CUDA {others.pop()}, and the set has {self._cuda}"
        return f"{message}. Add what brings it to `packages` in [runtime], or to `apt` in [image]"

    def _have_cuda_library(self, stem: str, number: str) -> bool:
        major = _cuda_major(stem, number) or self._cuda
        project = CUDA_VERSIONED.get(stem) or f"nvidia-{stem[3:].partition('_')[0].lower()}"
        if f"{project}-cu{major}" in self._versions:
            return True
        installed = not self._versions.keys().isdisjoint((project, "torch", "cuda-toolkit"))
        return major == self._cuda and (installed or self._stack.custom_base)

    def _from_apt(self, name: str) -> bool:
        # Debian names a package after its library: libnuma1 or libnuma-dev for libnuma.so.1.
        named = re.compile(rf"{re.escape(name)}(-?[\d.]+(t64)?|-dev)$")
        return any(named.match(x) or x in BROUGHT_BY.get(name, ()) for x in self._stack.apt)

    def _from_project(self, name: str) -> bool:
        """Say whether a project is named after the library, as apache-tvm-ffi is for libtvm_ffi."""
        word = canonicalize_name(name.removeprefix("lib"))
        return any(
            project.removeprefix("py") == word or project.endswith(f"-{word}")
            for project in self._versions
        )


def _cuda_major(stem: str, number: str) -> int | None:
    """Return the CUDA version that a library's name tells, if it tells one."""
    major = number.partition(".")[0]
    if stem in CUDA_VERSIONED and major.isdigit():
        return int(major)
    return OWN_NUMBERS.get(stem, {}).get(major)
