"""flashinfer-cubin: NVIDIA's precompiled kernels, and the headers that go with them."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from sparkwheels import files, wheelfile
from sparkwheels.recipes.base import Check, Draft, Facts, Recipe, Survey
from sparkwheels.recipes.flashinfer import cubin_manifests, python
from sparkwheels.recipes.flashinfer.cubin_download import Server

if TYPE_CHECKING:
    from sparkwheels.build.job import Job
    from sparkwheels.lock.model import Component
    from sparkwheels.project import Project

NAME = "flashinfer-cubin"
PACKAGE = "flashinfer_cubin"
MIRROR_VARIABLE = "FLASHINFER_CUBINS_REPOSITORY"
SHIM = '''"""NVIDIA's kernels for FlashInfer, gathered by sparkwheels."""

from pathlib import Path

__version__ = {version!r}  # FlashInfer accepts only its own, with no local part.


def get_cubin_dir():
    return str(Path(__file__).with_name("cubins"))
'''


class Cubin(Recipe):
    sources: ClassVar[tuple[str, ...]] = ()
    compiles: ClassVar[bool] = False
    changes_often: ClassVar[bool] = False
    not_in_key: ClassVar[frozenset[str]] = frozenset({"mirror"})
    checks: ClassVar[tuple[Check, ...]] = (
        Check("load", Path(__file__).with_name("cubin_check.py"), "accepted", "is accepted"),
    )

    cubins: Literal["all", "arch"] = Field(
        "all",
        description='With "arch", only those that the profile\'s GPUs can load are downloaded and '
        "kept. A GB10 can load none; the headers stay, and vLLM still enables XQA.",
    )
    mirror: str = Field(
        "",
        pattern=r"^((?i:https?)://[^/\s]\S*|[/~].*)?$",
        description="A URL or an absolute directory that is laid out like NVIDIA's server "
        f"(default: {MIRROR_VARIABLE}, else that server). It is in neither the key nor the lock.",
    )

    def surveyed_settings(self) -> dict[str, Any]:
        return {}

    def survey(self, survey: Survey) -> Facts:
        version = python.needed_by(survey).version
        return Facts(NAME, version, [f"{python.NAME}=={version}"])

    def probe(self, project: "Project", needed: Mapping[str, "Component"]) -> None:
        self._manifests(project, needed)

    def fetch(self, job: "Job") -> None:
        from sparkwheels.lock import refresh

        locked = refresh.current(job.project, save=False).components
        server, manifests = self._manifests(job.project, {n: locked[n] for n in self.needs})
        hashes: dict[str, str] = {}
        for name, path in manifests.items():
            hashes |= cubin_manifests.listed(name, files.read_text(path))
        if self.cubins == "arch":
            hashes = cubin_manifests.for_archs(hashes, job.archs)
        for name, path in (manifests | server.obtain(hashes, "cubins and headers")).items():
            files.link_or_copy(path, job.root / "cubins" / name)

    def _manifests(
        self, project: "Project", needed: Mapping[str, "Component"]
    ) -> tuple[Server, dict[str, Path]]:
        """The server, and the manifests that the patched FlashInfer pins."""
        from sparkwheels.lock.model import source_of
        from sparkwheels.lock.resolve import SPARK

        name = next(name for name in needed if needed[name].name == python.NAME)
        recipe = project.profile.components[name]
        source = source_of(recipe, needed[name].source, project.cpu, SPARK[1])
        assert source is not None
        with TemporaryDirectory(dir=project.home.work, prefix="cubins-") as folder:
            project.patched_tree(name, source, tree := Path(folder, "src"))
            mirror = self.mirror or os.environ.get(MIRROR_VARIABLE, "").strip()
            server = Server(project.vault, mirror or cubin_manifests.default_server(tree))
            pinned = cubin_manifests.manifests(tree, project.cpu)
        return server, server.obtain(pinned, "cubin manifests")

    def build(self, job: "Job") -> Draft:
        locked = job.target.locked
        requires = [("Requires-Dist", line) for line in locked.requires]
        summary = "NVIDIA's kernels for FlashInfer"
        members = wheelfile.new_dist_info(NAME, locked.version, "py3-none-any", summary, *requires)
        members |= wheelfile.tree_members(job.root / "cubins", f"{PACKAGE}/cubins/")
        members[f"{PACKAGE}/__init__.py"] = SHIM.format(version=locked.version).encode()
        count = sum(name.endswith(".cubin") for name in members)
        origin = f"{count:,} of NVIDIA's cubins" if count else "NVIDIA's headers, and no cubin"
        archs = " or ".join(arch.sm for arch in job.archs)
        notes = [f"left out the cubins that {archs} cannot load"] if self.cubins == "arch" else []
        return Draft(members, origin, notes, repacked=True)
