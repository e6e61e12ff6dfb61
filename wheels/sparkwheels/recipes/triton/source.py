"""Triton from source.

An offline build of Triton silently leaves NVIDIA's tools out of its wheel. So we put each tool
where Triton's own download step would, and afterwards check that the wheel has it.
"""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sparkwheels.core.platforms import PLATFORMS
from sparkwheels.recipes import pep517
from sparkwheels.recipes.base import Recipe, SourceContext, SourceMetadata, WheelContents
from sparkwheels.recipes.context import BuildContext
from sparkwheels.recipes.specs import SourceSpec
from sparkwheels.recipes.triton import downloads
from sparkwheels.recipes.triton.release import CHECKS
from sparkwheels.recipes.workload import GB, Compiles, Workload
from sparkwheels.util import files
from sparkwheels.util.errors import Failure

BACKEND_IN_TREE = "third_party/nvidia/backend"
BACKEND_IN_WHEEL = "triton/backends/nvidia"
# (glob, bytes of memory, seconds) for a file that this host has not compiled yet. Of the Python
# bindings, ir.cc was measured; its siblings are assumed to cost as much.
COSTS = (("*python/src/*", 4_500_000_000, 150.0), ("*", 2 * GB, 35.0))
# Extrapolated from seven files: no whole build has been measured.
ALL_FILES = Compiles(files=336, cpu_seconds=3.25 * 3600, memory=4_500_000_000)
# (pattern, replacement) in its CMake files. No flag of ours could do these, because the tree sets
# them unconditionally.
CMAKE_EDITS = (
    # Upstream builds with clang, and g++ warns of more.
    (r"-Werror(?![\w=-])", "-Wno-error"),
    # Keep the default build type's assertions, but not its debug information.
    (r'(_TRITONRELBUILDWITHASSERTS\s+"[^"]*?) -g\b', r"\1"),
)
# These link all of Triton four more times, into programs that no wheel holds.
TEST_PROGRAMS = (r"(add_subdirectory\(\s*(?:bin|test))\s*\)", r"\1 EXCLUDE_FROM_ALL)")


class Triton(Recipe):
    revision = 2
    changes_often = False
    checks = CHECKS
    packaging_files = ("pyproject.toml", *downloads.READ)

    def system_packages(self) -> Mapping[str, str]:
        return {"zlib1g-dev": "zlib.h"}  # The prebuilt LLVM links against it.

    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        tree = context.tree
        inputs: dict[str, SourceSpec] = {"json": downloads.json_headers(tree)}
        for cpu in PLATFORMS:
            inputs[f"llvm@{cpu}"] = downloads.llvm(tree, cpu)
            inputs |= {f"{tool.archive}@{cpu}": tool.spec for tool in downloads.tools(tree, cpu)}
        return replace(
            pep517.Pep517(recipe="pep517", path=".").read_metadata(context), wants=inputs
        )

    def workload(self, context: BuildContext) -> Workload:
        return Workload(ALL_FILES, seconds=120, disk=10 * GB)  # A guess; most of it is LLVM.

    def build(self, context: BuildContext) -> WheelContents:
        places = {name: context.lay_out(name) for name in context.inputs}
        tools = list(downloads.tools(context.tree, context.cpu))
        for tool in tools:
            _put_in_place(context, tool, places[tool.archive])
        _edit_cmake_files(context.tree)
        env = {
            # From 3.9 on, this spares the download of a library that only AMD's backend loads.
            "TRITON_AMD_CODEGEN_PATH": os.devnull,
            "TRITON_OFFLINE_BUILD": "1",  # Also turns off the unit tests, which fetch googletest.
            "TRITON_EXT_ENABLED": "ON",  # As in upstream's wheel. Without it, plugins are refused.
            "LLVM_SYSPATH": context.sandbox.path(places["llvm"]),
            "JSON_SYSPATH": context.sandbox.path(places["json"]),
            "TRITON_BUILD_WITH_CCACHE": "OFF",  # Our compiler launcher calls ccache.
            "MAX_JOBS": str(context.queue_length),
            "TRITON_PARALLEL_LINK_JOBS": "1",  # A link loads all of LLVM, and is not in the budget.
        }
        members = pep517.build_wheel(context, env | self.env, costs=COSTS)
        programs = [tool.destination for tool in tools if tool.destination.startswith("bin/")]
        if lost := [name for name in programs if f"{BACKEND_IN_WHEEL}/{name}" not in members]:
            raise Failure(
                f"{context.component}: its wheel lacks {', '.join(lost)} in {BACKEND_IN_WHEEL}",
                f"Check that its MANIFEST.in takes in {BACKEND_IN_TREE}. Log: {context.log}",
            )
        return WheelContents(members, "compiled here; LLVM and NVIDIA's tools as Triton pins them")


def _edit_cmake_files(tree: Path) -> None:
    for path in tree.rglob("CMakeLists.txt"):
        text = original = files.read_text(path)
        edits = (*CMAKE_EDITS, TEST_PROGRAMS) if path.parent == tree else CMAKE_EDITS
        for pattern, replacement in edits:
            text = re.sub(pattern, replacement, text)
        if text != original:
            files.write_text(path, text)


def _put_in_place(context: BuildContext, tool: downloads.Tool, unpacked: str) -> None:
    source = context.root / unpacked / tool.inside
    destination = context.tree / BACKEND_IN_TREE / tool.destination
    if not source.exists():
        raise Failure(f"{tool.spec} holds no {tool.inside}", downloads.UNKNOWN_LAYOUT)
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, destination, dirs_exist_ok=True)
    else:
        shutil.copy(source, destination)
