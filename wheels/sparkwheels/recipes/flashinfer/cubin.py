"""flashinfer-cubin: NVIDIA's precompiled kernels, and the headers that go with them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from sparkwheels.core import wheelfile
from sparkwheels.core.pins import LockedComponent
from sparkwheels.recipes.base import Check, Recipe, SourceContext, SourceMetadata, WheelContents
from sparkwheels.recipes.context import BuildContext, FetchContext
from sparkwheels.recipes.flashinfer import cubin_manifests, python
from sparkwheels.recipes.flashinfer.cubin_download import CubinServer
from sparkwheels.recipes.inheritance import AdjustsInheritance, ComponentTable
from sparkwheels.util import files

NAME = "flashinfer-cubin"
PACKAGE = "flashinfer_cubin"
MIRROR_VARIABLE = "FLASHINFER_CUBINS_REPOSITORY"
SHIM = '''"""NVIDIA's kernels for FlashInfer, gathered by sparkwheels."""

from pathlib import Path

__version__ = {version!r}  # FlashInfer accepts only its own, with no local part.


def get_cubin_dir():
    return str(Path(__file__).with_name("cubins"))
'''


class Cubin(Recipe, AdjustsInheritance):
    sources = ()
    compiles = False
    fetches_more = True
    changes_often = False
    not_in_key = frozenset({"mirror"})
    checks = (Check("load", Path(__file__).with_name("cubin_check.py"), "accepted", "is accepted"),)

    cubins: Literal["all", "arch", "none"] = Field(
        "all",
        description='With "arch", only those that the profile\'s GPUs can load are downloaded and '
        'kept, and the headers. A GB10 can load none. With "none", nothing is downloaded: '
        "the wheel is there only because vLLM turns XQA off without it.",
    )
    mirror: str = Field(
        "",
        pattern=r"^((?i:https?)://[^/\s]\S*|[/~].*)?$",
        description="A URL or an absolute directory that is laid out like NVIDIA's server "
        f"(default: {MIRROR_VARIABLE}, else that server). It is in neither the key nor the lock.",
    )

    @classmethod
    def passed_on(cls, parent: ComponentTable, child: ComponentTable) -> dict[str, Any]:
        """Do not pass "none" on to a child that declares the component anew, or names a mirror."""
        settings = dict(parent)
        if settings.get("cubins") == "none" and child.keys() & {"recipe", "mirror"}:
            del settings["cubins"]
        return settings

    def metadata_settings(self) -> dict[str, Any]:
        return {}

    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        version = python.needed_by(context).version
        return SourceMetadata(NAME, version, [f"{python.NAME}=={version}"])

    def check_reachable(self, context: FetchContext, needed: Mapping[str, LockedComponent]) -> None:
        if self.cubins != "none":
            self._fetch_manifests(context)

    def fetch(self, context: BuildContext) -> None:
        if self.cubins == "none":
            return
        server, manifests = self._fetch_manifests(context)
        hashes: dict[str, str] = {}
        for name, path in manifests.items():
            hashes |= cubin_manifests.listed_files(name, files.read_text(path))
        if self.cubins == "arch":
            hashes = cubin_manifests.for_archs(hashes, context.archs)
        for name, path in (manifests | server.fetch(hashes, "cubins and headers")).items():
            files.link_or_copy(path, context.root / "cubins" / name)

    def _fetch_manifests(self, context: FetchContext) -> tuple[CubinServer, dict[str, Path]]:
        """Return the server, and the manifests that the patched FlashInfer pins."""
        with context.needed_source(python.NAME) as tree:
            mirror = self.mirror or os.environ.get(MIRROR_VARIABLE, "").strip()
            server = CubinServer(context.vault, mirror or cubin_manifests.default_server(tree))
            pinned = cubin_manifests.pinned_manifests(tree, context.cpu)
        return server, server.fetch(pinned, "cubin manifests")

    def build(self, context: BuildContext) -> WheelContents:
        locked = context.locked
        summary = "NVIDIA's kernels for FlashInfer"
        members = wheelfile.new_dist_info(
            NAME, locked.version, "py3-none-any", summary, locked.requires
        )
        members[f"{PACKAGE}/__init__.py"] = SHIM.format(version=locked.version).encode()
        if self.cubins == "none":
            return WheelContents(members, "no cubin; it lets vLLM decode with XQA", repacked=True)
        members |= wheelfile.tree_members(context.root / "cubins", f"{PACKAGE}/cubins/")
        count = sum(name.endswith(".cubin") for name in members)
        origin = f"{count:,} of NVIDIA's cubins" if count else "NVIDIA's headers, and no cubin"
        archs = " or ".join(arch.sm for arch in context.archs)
        notes = [f"left out the cubins that {archs} cannot load"] if self.cubins == "arch" else []
        return WheelContents(members, origin, notes, repacked=True)
