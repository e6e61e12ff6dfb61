"""The forks are out of reach, so vLLM 0.14.0, of their time, stands in."""

import re
import shutil
import subprocess

import pytest

from recipes.upstream_bench import from_sdist
from sparkwheels import patches
from sparkwheels.workflows.project import Project
from support import need


def qutlass_archs(tree):
    """Run the tree's own CMake lines that choose the archs, for CUDA 13 and 12.1a."""
    supported = re.search(r"set\(CUDA_SUPPORTED_ARCHS .*", (tree / "CMakeLists.txt").read_text())
    text = (tree / "cmake/external_projects/qutlass.cmake").read_text()
    choice = re.search(r"cuda_archs_loose_intersection\(QUTLASS_ARCHS .*", text)
    (tree / "ask.cmake").write_text(
        f"cmake_minimum_required(VERSION 3.20)\ninclude(cmake/utils.cmake)\n{supported[0]}\n"
        'cuda_archs_loose_intersection(CUDA_ARCHS "${CUDA_SUPPORTED_ARCHS}" "12.1a")\n'
        f'{choice[0]}\nmessage(STATUS "${{QUTLASS_ARCHS}}")\n'
    )
    return subprocess.check_output(["cmake", "-P", "ask.cmake"], cwd=tree, text=True).split()[1:]


@pytest.mark.network
def test_qutlass_is_built_as_code_that_a_gb10_loads(home, tmp_path):
    need(shutil.which("cmake"), "cmake")
    tree = from_sdist(home, "vllm==0.14.0", ("CMakeLists.txt", "cmake/"), tmp_path)
    assert qutlass_archs(tree) == ["12.0a"]
    patches.apply(Project.open("mxfp4", offline=True).loaded.patches_for("vllm", None), tree)
    assert qutlass_archs(tree) == ["12.0f"]
