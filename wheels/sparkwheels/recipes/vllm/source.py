"""Build vLLM from source.

We drive its CMake build ourselves and put the wheel together from three parts: the tree's Python,
the compiled libraries, and the metadata. The last two are kept under keys of their own, so a change
to Python alone starts no compiler and no container.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from sparkwheels import sources
from sparkwheels.core import wheelfile
from sparkwheels.core.wheelfile import Members
from sparkwheels.recipes import pep517
from sparkwheels.recipes.base import Part, SourceContext, SourceMetadata, WheelContents
from sparkwheels.recipes.context import BuildContext
from sparkwheels.recipes.ptx import ptx_parts
from sparkwheels.recipes.specs import SourceSpec
from sparkwheels.recipes.vllm import externals, matching
from sparkwheels.recipes.vllm.common import BUILT_FILE, NATIVE_SOURCES, version_module
from sparkwheels.recipes.vllm.tree import VllmTree, python_files, runtime_requirements
from sparkwheels.recipes.workload import GB, Compiles, Workload, repack_workload
from sparkwheels.util import files
from sparkwheels.util.errors import Failure

METADATA_SOURCES = ("pyproject.toml", "setup.py", "requirements/", "README", "LICENSE")
OWN_EXTENSION = re.compile(r"define_\w*extension_target\(\s*(\w+)")
STABLE_ABI = re.compile(r"USE_SABI\s+3\.(\d+)")
UPSTREAM_CUTLASS = "vllm/third_party/fmha_sm100/cutlass/"
CUTLASS_FOLDERS = {
    "DIR": ".",
    "INCLUDE_DIR": "include",
    "TOOLS_UTIL_INCLUDE_DIR": "tools/util/include",
}
# (glob, bytes of memory, seconds) for a file that this host has not compiled yet. The first match
# counts.
COSTS = (
    ("*fused_minimax*", 2_000_000_000, 470.0),
    ("*fp32_router_gemm*", 2_000_000_000, 290.0),
    *((glob, 10_000_000_000, 150.0) for glob in ("*sm1[02]0*", "*sm90*", "*nvfp4_blockwise*")),
    ("*flash_fwd*", 5_000_000_000, 150.0),
    ("*topk*", 2_000_000_000, 140.0),
    ("*marlin*", 2_200_000_000, 60.0),
)
OWN_KERNELS = Compiles(files=114, cpu_seconds=72 * 60, memory=10 * GB)
FLASH_ATTENTION = Compiles(files=76, cpu_seconds=76 * 150, memory=5 * GB)


class Vllm(VllmTree):
    externals: Literal["compile", "release"] = Field(
        "compile", description="FlashAttention and the other projects that vLLM's build fetches."
    )
    rust: Literal["release", "omit"] = Field(
        "release", description="The optional Rust front end, which we do not compile."
    )
    cmake: dict[str, str] = Field({}, description="CMake variables, such as CMAKE_BUILD_TYPE.")

    @property
    def rewrites_ptx(self) -> bool:
        return super().rewrites_ptx and self.externals == "release"

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        if not self.rewrites_ptx:
            settings.pop("ptx", None)  # It has no effect here, so keep it out of the key.
        return settings

    def metadata_settings(self) -> dict[str, Any]:
        ptx = {"ptx": self.ptx} if self.rewrites_ptx else {}
        return self.model_dump(include={"externals", "rust", "release"}) | ptx

    def system_packages(self) -> Mapping[str, str]:
        # DeepGEMM's host library includes this header.
        return {"libdw-dev": "elfutils/libdwfl.h"} if self.externals == "compile" else {}

    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        requires = runtime_requirements(context.tree)
        build_requires = [*pep517.backend_requires(context.tree), context.toolkit]
        inputs = self._inputs(context)
        return SourceMetadata(
            "vllm", context.version, requires, build_requires, inputs, self._watches()
        )

    def _inputs(self, context: SourceContext) -> dict[str, SourceSpec]:
        """Return the further downloads: the externals' sources, upstream's wheel, or both."""
        if self.externals == "release":
            release = matching.nearest_upstream(
                context, self.release, matching.external_differences
            )
            if release.differences:
                raise Failure(
                    f"vLLM {context.version} cannot take its externals from a release. "
                    f"The nearest, {release.version}, differs in {release.describe_differences()}",
                    'Set externals = "compile", which needs GitHub, or follow the nightly wheels '
                    f'(docs/guides/upstream.md). To insist, set release = "{release.version}".',
                )
            return self._upstream_inputs(context, release)
        inputs: dict[str, SourceSpec] = {
            name: found.spec for name, found in externals.read(context.tree).items()
        }
        if self.rust == "release":
            release = matching.nearest_upstream(context, self.release, matching.rust_differences)
            if not release.differences:
                inputs |= self._upstream_inputs(context, release)
        return inputs

    def workload(self, context: BuildContext) -> Workload:
        fatbins = FLASH_ATTENTION.files if self.rewrites_ptx else 0
        work = replace(repack_workload(self.ptx, fatbins), repacks=False)
        if context.tree.exists() and context.part("vllm", self._native_inputs(context)).exists():
            return work
        compiles = OWN_KERNELS + FLASH_ATTENTION if self.externals == "compile" else OWN_KERNELS
        return replace(work, compiles=compiles, disk=3 * GB)

    def parts(self, context: BuildContext) -> Sequence[Part]:
        if not self.rewrites_ptx:
            return ()
        # Nothing is compiled yet, so read from the CMake file which libraries we will build.
        ours = OWN_EXTENSION.findall(files.read_text(context.tree / "CMakeLists.txt"))
        wheel = self._upstream_wheel(context)
        names = [
            name
            for name in wheelfile.members(wheel)
            if BUILT_FILE.match(name) and name.removeprefix("vllm/").partition(".")[0] not in ours
        ]
        return ptx_parts(context, self.ptx, wheel, names)

    def build(self, context: BuildContext) -> WheelContents:
        python = python_files(context.tree)
        native_inputs = self._native_inputs(context)
        metadata_inputs = [self._digest(context, METADATA_SOURCES), context.locked.version]
        # The metadata takes seconds, so a tree whose setup.py fails does so before the compile.
        metadata = context.archive(
            "vllm-metadata", metadata_inputs, lambda: self._metadata(context)
        )
        native = context.archive("vllm", native_inputs, lambda: self._compile(context))
        taken, notes = self._rust_from_upstream(context, self.rust == "release")
        origin = "kernels compiled here, externals too"
        if self.externals == "release":
            origin = "kernels compiled here; externals from upstream's wheel"
            built, more_notes = self._built_files_from_upstream(context, {*python, *native})
            taken, notes = {**taken, **built}, [*notes, *more_notes]
        members = {**taken, **python, **native, **metadata, **version_module(context.version)}
        return WheelContents(members, origin, notes, [self._tag(context)])

    def _tag(self, context: BuildContext) -> str:
        wheel = self._upstream_wheel(context).name if matching.upstream_input(context) else None
        return f"{python_tag(context.tree, wheel)}-abi3-linux_{context.cpu}"

    def _native_inputs(self, context: BuildContext) -> list[object]:
        """Return the inputs that the key of the compiled libraries hashes."""
        hashes = context.input_hashes
        return [
            self._digest(context, NATIVE_SOURCES),
            self.revision,
            self.externals,
            self.cmake,
            *(value for name, value in hashes.items() if self._compiled_with(context, name)),
        ]

    def _compiled_with(self, context: BuildContext, name: str) -> bool:
        """Say whether the compilers read this input of the wheel."""
        is_upstreams_wheel = name == matching.upstream_input(context)
        # With externals = "release", that wheel has CUTLASS's headers. Else it gives only Rust.
        return is_upstreams_wheel if self.externals == "release" else not is_upstreams_wheel

    def _digest(self, context: BuildContext, prefixes: tuple[str, ...]) -> str:
        return sources.tree_digest(context.tree, lambda path: path.startswith(prefixes))

    def _compile(self, context: BuildContext) -> Members:
        sandbox = context.sandbox
        variables = {"CMAKE_BUILD_TYPE": "Release"}
        for name, external in externals.read(context.tree).items():
            if self.externals == "compile":
                variables[external.variable] = sandbox.path(context.lay_out(name))
            elif name == "cutlass":
                variables[external.variable] = sandbox.path(self._upstream_cutlass(context))
        if self.externals == "release":
            for path in (context.tree / externals.FOLDER).glob("*.cmake"):
                path.write_text("")
        # FlashAttention 3 is some 190 files that only Hopper runs, and is built for any target.
        skipped = "" if any(arch.major == 9 for arch in context.archs) else "_vllm_fa3_C"
        argv = ["python", "-P", sandbox.script(Path(__file__).with_name("compile.py"))]
        argv += [sandbox.path(), str(context.queue_length), skipped]
        argv += [f"-D{name}={value}" for name, value in (variables | self.cmake).items()]
        context.compile(sandbox, "compiling", *argv, costs=COSTS)
        return wheelfile.tree_members(context.root / "native")

    def _upstream_cutlass(self, context: BuildContext) -> str:
        """Unpack the CUTLASS headers that upstream's wheel ships, and return their folder."""
        members = wheelfile.members(self._upstream_wheel(context))
        headers = {
            name.removeprefix(UPSTREAM_CUTLASS): content
            for name, content in members.items()
            if name.startswith(UPSTREAM_CUTLASS)
        }
        if not headers:
            message = f"{self._upstream_wheel(context).name} has no CUTLASS headers to compile with"
            raise Failure(message, 'Set externals = "compile", as profile source does.')
        cmake = "".join(
            f"get_filename_component(CUTLASS_{name} {folder} ABSOLUTE CACHE)\n"
            for name, folder in CUTLASS_FOLDERS.items()
        )
        wheelfile.extract(
            {**headers, "CMakeLists.txt": cmake.encode()}, context.root / "inputs/cutlass"
        )
        return "inputs/cutlass"

    def _metadata(self, context: BuildContext) -> Members:
        env = {"VLLM_TARGET_DEVICE": "cuda", "VLLM_VERSION_OVERRIDE": context.locked.version}
        sandbox = context.sandbox.adding(env)
        out = pep517.call_hook(sandbox, "metadata", f"{context.component}: writing its metadata")
        [folder] = out.glob("*.dist-info")
        header = wheelfile.wheel_header([self._tag(context)])
        return {**wheelfile.tree_members(folder, f"{folder.name}/"), f"{folder.name}/WHEEL": header}


def python_tag(tree: Path, upstream_wheel: str | None) -> str:
    """Return the Python tag of upstream's wheel, or else the stable ABI that the tree asks for."""
    if upstream_wheel:
        return wheelfile.tags_of(upstream_wheel)[0].partition("-")[0]
    minors = STABLE_ABI.findall(files.read_text(tree / "CMakeLists.txt"))
    return f"cp3{max(map(int, minors), default=8)}"
