"""triton_kernels, which is plain Python in Triton's repository."""

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from sparkwheels.recipes import pep517
from sparkwheels.recipes.base import Check, Draft, Facts, Recipe, Survey

if TYPE_CHECKING:
    from sparkwheels.build.job import Job

FOLDER = "python/triton_kernels"
SHADOWS = "vLLM imports this in place of its own copy, so it must have the API that vLLM expects"


class TritonKernels(Recipe):
    sources: ClassVar[tuple[str, ...]] = ("git", "path")  # The public package is someone else's.
    compiles: ClassVar[bool] = False
    packaging_files: ClassVar[tuple[str, ...]] = (f"{FOLDER}/pyproject.toml", f"{FOLDER}/setup.py")
    checks: ClassVar[tuple[Check, ...]] = (pep517.IMPORTS,)

    def survey(self, survey: Survey) -> Facts:
        return _project().survey(survey)

    def build(self, job: "Job") -> Draft:
        return replace(_project().build(job), notes=[SHADOWS])


def _project() -> pep517.Pep517:
    return pep517.Pep517(recipe="pep517", path=".", subdirectory=FOLDER)
