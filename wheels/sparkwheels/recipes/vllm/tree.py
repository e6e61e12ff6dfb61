"""What the two recipes that start from a vLLM source tree share."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from sparkwheels.core import requirements, wheelfile
from sparkwheels.core.wheelfile import Members
from sparkwheels.recipes import pep517
from sparkwheels.recipes.base import Recipe
from sparkwheels.recipes.context import BuildContext, SourceContext
from sparkwheels.recipes.inheritance import AdjustsInheritance, ComponentTable
from sparkwheels.recipes.ptx import PtxSetting, rewrite_ptx, tools_to_lock
from sparkwheels.recipes.specs import SourceSpec
from sparkwheels.recipes.vllm import externals, matching
from sparkwheels.recipes.vllm.common import BUILT_FILE, CHECKS, REPOSITORY, RUST_SOURCES, unloadable
from sparkwheels.recipes.vllm.release import VllmRelease
from sparkwheels.util.errors import BadInput

RUST_FILE = re.compile(r"vllm/(vllm-rs$|_rust_[^/]+\.so$)")
OUR_OWN_WHEELS = ("flashinfer-cubin", "flashinfer-jit-cache")  # setup.py drops these as well.


class VllmTree(AdjustsInheritance, Recipe):
    version_from_tags = True
    checks = CHECKS
    packaging_files = (
        "pyproject.toml",
        "requirements/*",
        "CMakeLists.txt",
        f"{externals.FOLDER}/*",
    )

    release: str = Field(
        "",
        description="Take binaries from upstream's wheel of this version, unchecked "
        "(default: from one that is checked to fit the source).",
    )
    ptx: PtxSetting = "keep"

    @property
    def rewrites_ptx(self) -> bool:
        return self.ptx != "keep"

    @classmethod
    def passed_on(cls, parent: ComponentTable, child: ComponentTable) -> dict[str, Any]:
        """Switch to vllm-release for a `wheel`, and to vLLM's repository for a bare `ref`."""
        if "wheel" in child and "recipe" not in child:
            shared = {key: parent[key] for key in parent if key in VllmRelease.model_fields}
            return shared | {"recipe": "vllm-release"}
        if "ref" not in child or "git" in parent:
            return dict(parent)
        replaced = ("sdist", "path", "sha256", "version")
        return {key: parent[key] for key in parent if key not in replaced} | {"git": REPOSITORY}

    def refusal(self, path: str) -> str | None:
        return f"{path} is Rust, which is not compiled" if path.startswith("rust/") else None

    def _watches(self, compared: tuple[str, ...] = ()) -> list[str]:
        """Return globs of a local tree's files. If one changes, the tree is compared again."""
        return [f"{prefix}*" for prefix in (*compared, *RUST_SOURCES)] if self.path else []

    def _upstream_inputs(
        self, context: SourceContext, release: matching.UpstreamMatch
    ) -> dict[str, SourceSpec]:
        inputs: dict[str, SourceSpec] = {release.input_name: release.spec}
        if self.rewrites_ptx:
            assert context.releases is not None
            wheel = partial(context.releases.wheel, release.spec)
            inputs |= tools_to_lock(self.ptx, context.driver, wheel)
        return inputs

    def _upstream_wheel(self, context: BuildContext) -> Path:
        name = matching.upstream_input(context)
        assert name is not None
        return context.file(name)

    def _rust_from_upstream(
        self, context: BuildContext, wanted: bool = True
    ) -> tuple[Members, list[str]]:
        """Return upstream's Rust front end if it fits the tree, and a note that says so."""
        fits = wanted and matching.RELEASE in context.inputs
        members = wheelfile.members(self._upstream_wheel(context)) if fits else {}
        if rust := {name: members[name] for name in members if RUST_FILE.match(name)}:
            return rust, ["the Rust front end is upstream's"]
        return {}, ["has no Rust front end (vllm-rs); the Python one serves"]

    def _built_files_from_upstream(
        self, context: BuildContext, ours: Collection[str]
    ) -> tuple[Members, list[str]]:
        """Return the libraries and externals that upstream's wheel adds to ours, with notes."""
        wheel = self._upstream_wheel(context)
        members = wheelfile.members(wheel)
        useless, notes = unloadable(context, wheel)
        names = [n for n in members if BUILT_FILE.match(n) and n not in ours and n not in useless]
        rewritten, ptx_notes = rewrite_ptx(context, self.ptx, wheel, names)
        notes += ptx_notes
        if self.release and self.release != context.locked.version:
            notes.append(f"has binaries of release {self.release}, not checked against its source")
        return {name: rewritten.get(name, members[name]) for name in names}, notes


def python_files(tree: Path) -> Members:
    """Return the tree's package, less any library: nothing says what that was built from."""
    members = wheelfile.tree_members(tree / "vllm", "vllm/")
    return {name: file for name, file in members.items() if not name.endswith(".so")}


def runtime_requirements(tree: Path) -> list[str]:
    if not (tree / "requirements/cuda.txt").is_file():
        raise BadInput("its source has no requirements/cuda.txt", "Is it a vLLM tree?")
    listed = requirements.read(tree / "requirements/cuda.txt")
    requires = [line for line in listed if requirements.name_of(line) not in OUR_OWN_WHEELS]
    return requires + pep517.extras_in_sdist(tree)
