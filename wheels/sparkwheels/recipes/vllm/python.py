"""Put a vLLM tree's Python over the binaries of upstream's wheel with the same native sources."""

from collections.abc import Sequence
from typing import Any

from sparkwheels.core import wheelfile
from sparkwheels.core.wheelfile import Members
from sparkwheels.recipes.base import Part, SourceContext, SourceMetadata, WheelContents
from sparkwheels.recipes.context import BuildContext
from sparkwheels.recipes.ptx import ptx_parts
from sparkwheels.recipes.release import NEVER_SHIPPED
from sparkwheels.recipes.vllm import matching
from sparkwheels.recipes.vllm.common import BUILT_FILE, NATIVE_SOURCES, PTX_FATBINS, version_module
from sparkwheels.recipes.vllm.tree import VllmTree, python_files, runtime_requirements
from sparkwheels.recipes.workload import Workload, repack_workload
from sparkwheels.util.errors import Failure


class VllmPython(VllmTree):
    compiles = False

    def metadata_settings(self) -> dict[str, Any]:
        return self.model_dump(include={"release", "ptx"})

    def includes(self, path: str) -> bool:
        return not NEVER_SHIPPED.search(path)

    def refusal(self, path: str) -> str | None:
        if path.startswith(NATIVE_SOURCES):
            return f"{path} is native code or a build file, and this recipe compiles nothing"
        return super().refusal(path)

    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        release = matching.nearest_upstream(context, self.release, matching.native_differences)
        if release.differences:
            raise _must_compile(context, release)
        return SourceMetadata(
            "vllm",
            context.version,
            runtime_requirements(context.tree),
            wants=self._upstream_inputs(context, release),
            watches=self._watches(NATIVE_SOURCES),
        )

    def workload(self, context: BuildContext) -> Workload:
        return repack_workload(self.ptx, PTX_FATBINS)

    def parts(self, context: BuildContext) -> Sequence[Part]:
        wheel = self._upstream_wheel(context)
        return ptx_parts(
            context, self.ptx, wheel, filter(BUILT_FILE.match, wheelfile.members(wheel))
        )

    def build(self, context: BuildContext) -> WheelContents:
        wheel = self._upstream_wheel(context)
        python = python_files(context.tree)
        rust, rust_notes = self._rust_from_upstream(context)
        binaries, notes = self._built_files_from_upstream(context, python)
        metadata = _metadata(wheelfile.members(wheel), context.locked.requires)
        return WheelContents(
            {**python, **rust, **binaries, **metadata, **version_module(context.version)},
            f"Python from its source; binaries from release {wheelfile.version_of(wheel.name)}",
            [*rust_notes, *notes],
            wheelfile.tags_of(wheel.name),
            repacked=True,
        )


def _metadata(upstream: Members, requires: Sequence[str]) -> Members:
    """Return upstream's dist-info, with the tree's requirements in place of its own."""
    folder = wheelfile.dist_info(upstream)
    members = {name: content for name, content in upstream.items() if name.startswith(f"{folder}/")}
    head, _, description = wheelfile.read_info(members, "METADATA").partition("\n\n")
    lines = [x for x in head.splitlines() if not x.startswith("Requires-Dist:") or "extra ==" in x]
    lines += [f"Requires-Dist: {line}" for line in requires if "extra ==" not in line]
    return members | {f"{folder}/METADATA": "\n".join([*lines, "", description]).encode()}


def _must_compile(context: SourceContext, nearest: matching.UpstreamMatch) -> Failure:
    """Say what keeps this tree from using upstream's binaries, and which profile compiles it."""
    message = (
        f"vLLM {context.version} has to be compiled. It differs from the nearest release, "
        f"{nearest.version}, in {nearest.describe_differences()}"
    )
    insist = f'To use that release\'s binaries anyway, set release = "{nearest.version}".'
    theirs = matching.nearest_upstream(context, "", matching.external_differences)
    if not theirs.differences:
        return Failure(message, f"Profiles core and spark compile vLLM's own kernels. {insist}")
    return Failure(
        f"{message}.\nIts externals have to be compiled too: {theirs.describe_differences()}",
        "For vLLM's main branch, follow its nightly wheels (docs/guides/upstream.md). "
        f'Otherwise extend core with externals = "compile", which needs GitHub. {insist}',
    )
