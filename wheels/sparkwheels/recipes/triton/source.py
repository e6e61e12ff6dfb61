"""Triton from source.

Told to build offline, Triton downloads nothing, and leaves NVIDIA's tools out of its wheel without
a word. So we put each where its own download step would have, and then look for it in the wheel.
"""

import shutil
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from sparkwheels.errors import Failure
from sparkwheels.recipes import pep517
from sparkwheels.recipes.base import Check, Draft, Facts, Recipe, Survey
from sparkwheels.recipes.triton import downloads
from sparkwheels.recipes.triton.release import CHECKS
from sparkwheels.recipes.wants import Want
from sparkwheels.target import PLATFORMS

if TYPE_CHECKING:
    from sparkwheels.build.job import Job

BACKEND_IN_TREE = "third_party/nvidia/backend"
BACKEND_IN_WHEEL = "triton/backends/nvidia"


class Triton(Recipe):
    changes_often: ClassVar[bool] = False
    checks: ClassVar[tuple[Check, ...]] = CHECKS
    packaging_files: ClassVar[tuple[str, ...]] = ("pyproject.toml", *downloads.READ)

    def survey(self, survey: Survey) -> Facts:
        tree = survey.tree
        wants: dict[str, Want] = {"json": downloads.json_headers(tree)}
        for cpu in PLATFORMS:
            wants[f"llvm@{cpu}"] = downloads.llvm(tree, cpu)
            wants |= {f"{tool.archive}@{cpu}": tool.want for tool in downloads.tools(tree, cpu)}
        return replace(pep517.Pep517(recipe="pep517", path=".").survey(survey), wants=wants)

    def build(self, job: "Job") -> Draft:
        from sparkwheels.build.compilers import queue_length

        places = {name: job.lay_out(name) for name in job.target.inputs}
        tools = list(downloads.tools(job.tree, job.project.cpu))
        for tool in tools:
            _put_in_place(job, tool, places[tool.archive])
        env = {
            "TRITON_OFFLINE_BUILD": "1",  # Also turns off the unit tests, which fetch googletest.
            "LLVM_SYSPATH": job.sandbox.path(places["llvm"]),
            "JSON_SYSPATH": job.sandbox.path(places["json"]),
            "TRITON_BUILD_WITH_CCACHE": "OFF",  # The gate calls ccache.
            "MAX_JOBS": str(queue_length(job.budget)),
            "TRITON_PARALLEL_LINK_JOBS": "1",  # Each holds all of LLVM, and none meets the gate.
        }
        members = pep517.build_wheel(job, env | self.env)
        programs = [tool.destination for tool in tools if tool.destination.startswith("bin/")]
        if lost := [name for name in programs if f"{BACKEND_IN_WHEEL}/{name}" not in members]:
            raise Failure(
                f"{job.target.component}: its wheel lacks {', '.join(lost)} in {BACKEND_IN_WHEEL}",
                f"Check that its MANIFEST.in takes in {BACKEND_IN_TREE}. Log: {job.log}",
            )
        return Draft(members, "compiled here; LLVM and NVIDIA's tools as Triton pins them")


def _put_in_place(job: "Job", tool: downloads.Tool, unpacked: str) -> None:
    source = job.root / unpacked / tool.inside
    destination = job.tree / BACKEND_IN_TREE / tool.destination
    if not source.exists():
        raise Failure(f"{tool.want} holds no {tool.inside}", downloads.UNKNOWN_LAYOUT)
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, destination, dirs_exist_ok=True)
    else:
        shutil.copy(source, destination)
