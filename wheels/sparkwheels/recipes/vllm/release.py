"""vLLM's release wheel, less the libraries that the target cannot load."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from sparkwheels.pins import PackageFile
from sparkwheels.recipes.base import Check, Draft
from sparkwheels.recipes.release import Repack
from sparkwheels.recipes.vllm.common import CHECKS, unloadable, version_module

if TYPE_CHECKING:
    from sparkwheels.build.job import Job


class VllmRelease(Repack):
    checks: ClassVar[tuple[Check, ...]] = CHECKS
    layout: ClassVar[Mapping[str, str]] = {"vllm/": "vllm/"}

    def build(self, job: "Job") -> Draft:
        assert isinstance(job.target.source, PackageFile)
        draft = super().build(job)
        useless, notes = unloadable(job, job.project.vault.file(job.target.source))
        members = {name: content for name, content in draft.members.items() if name not in useless}
        return replace(draft, members=members | version_module(job.target.version), notes=notes)
