"""flashinfer-python: its Python, and the sources from which it compiles kernels."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from sparkwheels import files, requirements
from sparkwheels.errors import BadInput
from sparkwheels.recipes import pep517
from sparkwheels.recipes.base import Check, Draft, Facts, Recipe, Survey

if TYPE_CHECKING:
    from sparkwheels.build.job import Job
    from sparkwheels.lock.model import Component

NAME = "flashinfer-python"
CHECK_SCRIPT = Path(__file__).with_name("check.py")
# Without these its backend runs pip, and builds a transport that one GPU has no use for.
OFFLINE = {"BUILD_NVEP": "0", "FLASHINFER_BUILD_NO_PIP": "1"}


class FlashInfer(Recipe):
    compiles: ClassVar[bool] = False
    changes_often: ClassVar[bool] = False
    packaging_files: ClassVar[tuple[str, ...]] = (
        *("pyproject.toml", "requirements.txt", "version.txt", "flashinfer/artifacts.py"),
    )
    checks: ClassVar[tuple[Check, ...]] = (
        Check(
            "load", CHECK_SCRIPT, "compile_module", "compiles a module at run time", 900, slow=True
        ),
    )

    def survey(self, survey: Survey) -> Facts:
        stated = survey.tree / "version.txt"
        version = files.read_text(stated).strip() if stated.exists() else survey.version
        requires = list(requirements.read(survey.tree / "requirements.txt"))
        return Facts(NAME, version, requires, pep517.backend_requires(survey.tree))

    def build(self, job: "Job") -> Draft:
        # Its caches are accepted only if their version is the one in this file.
        if self.version or not (job.tree / "flashinfer/_build_meta.py").exists():
            (job.tree / "version.txt").write_text(job.target.locked.version)
            (job.tree / "flashinfer/_build_meta.py").unlink(missing_ok=True)
        return Draft(pep517.build_wheel(job, OFFLINE), "built from source")


def needed_by(survey: Survey) -> "Component":
    """The flashinfer-python that one of its caches is for."""
    for component in survey.needed.values():
        if component.name == NAME:
            return component
    raise BadInput(
        f"it has to need the component that builds {NAME}", 'Add needs = ["flashinfer"].'
    )
