"""Repack a published wheel with our Python patches. No source is compiled."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from sparkwheels.core import wheelfile
from sparkwheels.core.pins import PackageFile, Source, UrlPin
from sparkwheels.recipes.base import (
    Part,
    Recipe,
    SourceContext,
    SourceMetadata,
    WheelContents,
)
from sparkwheels.recipes.context import BuildContext
from sparkwheels.recipes.pep517 import IMPORTS, Imports
from sparkwheels.recipes.ptx import PtxSetting, ptx_parts, rewrite_ptx, tools_to_lock
from sparkwheels.recipes.workload import Workload, repack_workload
from sparkwheels.sources import Vault

NEVER_SHIPPED = re.compile(
    r"^(\.[^/]+|(python/)?tests?|docs?|examples|benchmarks)/|^[^/]+\.(md|rst)$"
)
COMPILED = re.compile(
    r"\.(c|cc|cpp|cu|cuh|h|hpp|pyx|rs|cmake)$|(^|/)CMakeLists\.txt$|^(setup\.py|pyproject\.toml)$"
)
BINARY = re.compile(r"\.(so|a)(\.\d+)*$|\.dist-info/")


def upstream_wheel(context: BuildContext) -> Path:
    assert isinstance(context.source, PackageFile | UrlPin)
    return context.vault.file(context.source)


class Repack(Recipe):
    sources = ("wheel",)
    compiles = False
    # Patches use the paths of the source tree. This maps its folders to those of the wheel.
    layout: ClassVar[Mapping[str, str]] = {"": "", "src/": ""}
    ptx_fatbins: ClassVar[int] = 1  # How many `ptx` is likely to rewrite, until they are counted.

    ptx: PtxSetting = "keep"

    @property
    def rewrites_ptx(self) -> bool:
        return self.ptx != "keep"

    def in_wheel(self, path: str) -> str | None:
        """Return where a source file is in the wheel, or None if it is not shipped as it is."""
        folders = [folder for folder in self.layout if path.startswith(folder)]
        if not folders or ("" in folders and COMPILED.search(path)):
            return None
        folder = max(folders, key=len)
        return self.layout[folder] + path.removeprefix(folder)

    def in_tree(self, member: str) -> str | None:
        """Return where a wheel's member is in the source tree, or None if it was built."""
        folders = [folder for folder, place in self.layout.items() if member.startswith(place)]
        if not folders or BINARY.search(member):
            return None
        folder = max(folders, key=lambda folder: len(self.layout[folder]))
        return folder + member.removeprefix(self.layout[folder])

    def includes(self, path: str) -> bool:
        return not NEVER_SHIPPED.search(path)

    def refusal(self, path: str) -> str | None:
        if self.includes(path) and self.in_wheel(path) is None:
            return f"{path} is native code or a build file, and this recipe compiles nothing"
        return None

    def lay_out(
        self, vault: Vault, source: Source, tree: Path, only: Collection[str] | None = None
    ) -> None:
        assert isinstance(source, PackageFile | UrlPin)
        members = wheelfile.members(vault.file(source))
        paths = filter(None, map(self.in_tree, members)) if only is None else only
        places = {path: self.in_wheel(path) for path in paths}
        tree.mkdir(parents=True, exist_ok=True)
        wheelfile.extract({p: members[m] for p, m in places.items() if m and m in members}, tree)

    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        wheel = context.archive
        assert wheel is not None
        found = wheelfile.headers(wheelfile.members(wheel))
        requires = found.get_all("Requires-Dist", [])
        tools = tools_to_lock(self.ptx, context.driver, lambda: wheel)
        return SourceMetadata(found["Name"], found["Version"], requires, wants=tools)

    def workload(self, context: BuildContext) -> Workload:
        return repack_workload(self.ptx, self.ptx_fatbins)

    def _may_hold_kernels(self, context: BuildContext) -> Iterable[str]:
        """Return the members in which `ptx` looks for PTX."""
        return wheelfile.members(upstream_wheel(context))

    def parts(self, context: BuildContext) -> Sequence[Part]:
        wheel = upstream_wheel(context)
        return ptx_parts(context, self.ptx, wheel, self._may_hold_kernels(context))

    def build(self, context: BuildContext) -> WheelContents:
        wheel = upstream_wheel(context)
        members = wheelfile.members(wheel)
        rewritten, notes = rewrite_ptx(context, self.ptx, wheel, self._may_hold_kernels(context))
        members |= rewritten
        for path in filter(self.includes, context.patched_paths):
            member = self.in_wheel(path) or path
            members.pop(member, None)
            if (context.tree / path).is_file():
                members[member] = context.tree / path
        # Installers read the tags from the file's name, and the WHEEL file may disagree.
        tags = wheelfile.tags_of(wheel.name)
        return WheelContents(members, "binaries from upstream's wheel", notes, tags, repacked=True)


class AnyRelease(Repack):
    checks = (IMPORTS,)

    imports: Imports = None
