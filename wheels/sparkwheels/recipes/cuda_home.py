"""A wheel that brings nvcc, and the command that makes a CUDA_HOME of it for run-time JIT."""

from typing import TYPE_CHECKING, Any, ClassVar

from sparkwheels import files, wheelfile
from sparkwheels.engines.base import INSIDE
from sparkwheels.recipes.base import Draft, Facts, Recipe, Survey

if TYPE_CHECKING:
    from sparkwheels.build.job import Job

NAME = "sparkwheels-cuda-home"
SCRIPT = INSIDE / "cuda_home.py"


class CudaHome(Recipe):
    sources: ClassVar[tuple[str, ...]] = ()
    compiles: ClassVar[bool] = False
    changes_often: ClassVar[bool] = False

    def settings(self) -> dict[str, Any]:
        return {"script": files.sha256(SCRIPT)[:16]}

    def survey(self, survey: Survey) -> Facts:
        return Facts(NAME, survey.cuda, [survey.toolkit, "ninja"])

    def build(self, job: "Job") -> Draft:
        locked = job.target.locked
        requires = [("Requires-Dist", line) for line in locked.requires]
        summary = "Makes NVIDIA's wheels into a CUDA_HOME"
        members = wheelfile.new_dist_info(NAME, locked.version, "py3-none-any", summary, *requires)
        entry = f"[console_scripts]\n{NAME} = sparkwheels_cuda_home:main\n"
        members[f"{wheelfile.dist_info(members)}/entry_points.txt"] = entry.encode()
        members["sparkwheels_cuda_home.py"] = SCRIPT.read_bytes()
        return Draft(members, "our own script")
