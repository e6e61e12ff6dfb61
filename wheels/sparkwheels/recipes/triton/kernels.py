"""triton_kernels, which is plain Python in Triton's repository."""

from dataclasses import replace

from sparkwheels.recipes import pep517
from sparkwheels.recipes.base import Recipe, SourceContext, SourceMetadata, WheelContents
from sparkwheels.recipes.context import BuildContext

FOLDER = "python/triton_kernels"
SHADOWS = "vLLM imports this in place of its own copy, so it must have the API that vLLM expects"


class TritonKernels(Recipe):
    sources = ("git", "path")  # The package of this name on the public index is not Triton's.
    compiles = False
    packaging_files = (f"{FOLDER}/pyproject.toml", f"{FOLDER}/setup.py")
    checks = (pep517.IMPORTS,)

    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        return _project().read_metadata(context)

    def build(self, context: BuildContext) -> WheelContents:
        return replace(_project().build(context), notes=[SHADOWS])


def _project() -> pep517.Pep517:
    return pep517.Pep517(recipe="pep517", path=".", subdirectory=FOLDER)
