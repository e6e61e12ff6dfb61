"""What we assume of the pinned vLLM, held against its real source: patch 0003, and the costs."""

import re
import shutil
import subprocess
from fnmatch import fnmatch

import pytest

from audit.samples import audit, fatbin, ids, library, wheel
from recipes.upstream_bench import from_sdist
from sparkwheels import patches
from sparkwheels.core.home import Home
from sparkwheels.recipes.vllm.source import COSTS, python_tag
from sparkwheels.scripts.compiler_launcher import DEFAULT_MEMORY, estimate
from sparkwheels.workflows.project import Project
from support import need

MARLIN = ("_ZN6marlin6MarlinILl1EEEvv",)
C2X = ("_ZN7cutlass6KernelI19enable_sm80_to_sm89IiEEEvv",)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("pinned")
    sdist = Project.open("core", offline=True).profile.components["vllm"].sdist
    return from_sdist(
        Home(root / "home"), sdist, ("CMakeLists.txt", "cmake/", "csrc/"), root / "src"
    )


def chosen_archs(tree, offered, target="12.1a"):
    """Ask the tree's own CMake function what it compiles a file for."""
    (tree / "ask.cmake").write_text(
        "cmake_minimum_required(VERSION 3.20)\ninclude(cmake/utils.cmake)\n"
        f'cuda_archs_loose_intersection(OUT "{";".join(offered)}" "{target}")\n'
        'message(STATUS "${OUT}")\n'
    )
    return subprocess.check_output(["cmake", "-P", "ask.cmake"], cwd=tree, text=True).split()[1:]


@pytest.mark.network
def test_the_pinned_vllm_compiles_marlin_for_the_target_and_skips_c2x(tree):
    need(shutil.which("cmake"), "cmake")
    project = Project.open("core", offline=True)
    version = project.stored_lock().components["vllm"].version

    def c2x_archs():
        text = (tree / "CMakeLists.txt").read_text()
        return re.search(r"\(scaled_mm_c2x\s+ARCHS (.*)", text)[1].split()

    assert chosen_archs(tree, ["8.0+PTX", "9.0+PTX"]) == ["9.0+PTX"]
    assert chosen_archs(tree, c2x_archs()) == ["8.9+PTX"]
    patches.apply(project.loaded.patches_for("vllm", version), tree)
    assert chosen_archs(tree, ["8.0+PTX", "9.0+PTX"]) == ["12.1a"]
    assert chosen_archs(tree, ["8.0+PTX", "9.0+PTX"], "9.0a") == ["9.0a"]
    assert chosen_archs(tree, c2x_archs()) == []
    assert chosen_archs(tree, c2x_archs(), "8.9") == ["8.9"]


@pytest.mark.network
def test_the_tree_alone_gives_the_python_tag_of_upstreams_wheel(tree):
    pin = Project.open("quick", offline=True).stored_lock().components["vllm"].source.pin
    wheel = next(name for name in pin.files if name.endswith(".whl"))
    assert python_tag(tree, None) == python_tag(tree, wheel) == wheel.split("-")[2]


@pytest.mark.network
def test_every_cost_still_matches_a_file(tree):
    objects = [f"{path.relative_to(tree)}.o" for path in tree.glob("csrc/**/*.cu")]
    unmatched = [glob for glob, *_ in COSTS if not any(fnmatch(name, glob) for name in objects)]
    assert unmatched == ["*flash_fwd*"]  # FlashAttention is an external.


@pytest.mark.network
def test_each_cutlass_gemm_for_a_gb10_gets_more_memory_than_an_ordinary_file(tree):
    def builds_a_gemm(path):
        text = path.read_text()
        headers = (path.parent / name for name in re.findall(r'#include "(.*\.cuh)"', text))
        is_builder = "CollectiveBuilder" in text and "arch::Sm120" in text
        return is_builder or any(builds_a_gemm(header) for header in headers if header.exists())

    gemms = [path.relative_to(tree) for path in tree.glob("csrc/**/*.cu") if builds_a_gemm(path)]
    assert gemms
    reserved = {str(path): estimate(f"{path}.o", {}, list(COSTS))[0] for path in gemms}
    assert [name for name, memory in reserved.items() if memory < 4 * DEFAULT_MEMORY] == []


@pytest.mark.parametrize(
    ("images", "kernels", "arch", "found"),
    [
        ("sm_121a", MARLIN, "12.1a", []),
        ("sm_80 compute_80", MARLIN, "12.1a", ["not-native:marlin"]),
        ("sm_121a compute_121a", MARLIN, "12.1a", ["not-native:marlin"]),
        ("sm_80 compute_80", MARLIN, "8.6", []),
        ("sm_121a", C2X, "12.1a", ["forbidden-family:scaled-mm-c2x"]),
        ("sm_80", C2X, "8.6", []),
    ],
)
def test_the_audit_of_core(tmp_path, images, kernels, arch, found):
    policy = Project.open("core", offline=True).profile.audit.model_copy(update={"require": ()})
    built = wheel(tmp_path, {"demo/a.so": library(fatbin(images, kernels))})
    assert ids(audit(built, arch=arch, policy=policy)) == found
