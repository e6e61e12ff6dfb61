import pytest

from gitserver import write_files
from recipes.upstream_bench import from_sdist
from sparkwheels import patches
from sparkwheels.recipes.specs import GitSpec
from sparkwheels.recipes.vllm import externals
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.project import Project

CMAKE = ("CMakeLists.txt", "cmake/")
GITHUB = "https://github.com"


def read(tree):
    """Also holds that no fetch is passed over."""
    found = externals.read(tree)
    paths = [tree / "CMakeLists.txt", *(tree / externals.FOLDER).iterdir()]
    firsts = [line.split()[:1] for path in paths for line in path.read_text().splitlines()]
    assert len(found) == sum(first in (["GIT_REPOSITORY"], ["URL"]) for first in firsts)
    return found


@pytest.mark.network
def test_the_shipped_version_with_the_patches_of_profile_source(home, tmp_path):
    project = Project.open("source", offline=True)
    tree = from_sdist(home, project.profile.components["vllm"].sdist, CMAKE, tmp_path)
    fates = patches.apply(
        project.loaded.patches_for("vllm", None), tree, lambda path: path.startswith(CMAKE)
    )
    assert "applies" in {fate.state for fate in fates if "0004" in str(fate.patch)}
    found = read(tree)
    # Declared as an archive, at a URL that is pieced together, and with another pin for ROCm.
    triton = GitSpec(f"{GITHUB}/triton-lang/triton.git", "v3.5.1", only_submodules=())
    assert found["triton_kernels"].spec == triton
    assert found["deepgemm"].variable == "DEEPGEMM_SRC_DIR"
    assert found["deepgemm"].spec.only_submodules == ("third-party/cutlass", "third-party/deep_jit")
    # VLLM_FLASH_ATTN_SRC_DIR would install links into the build directory.
    assert found["vllm-flash-attn"].variable == "FETCHCONTENT_SOURCE_DIR_VLLM-FLASH-ATTN"


@pytest.mark.parametrize(
    ("version", "cutlass", "triton", "more"),
    [("0.14.0", "v4.2.1", "v3.5.0", []), ("0.20.0", "v4.4.2", "v3.6.0", ["deepgemm"])],
)
@pytest.mark.network
def test_older_versions(home, tmp_path, version, cutlass, triton, more):
    found = read(from_sdist(home, f"vllm=={version}", CMAKE, tmp_path))
    names = {"cutlass", "flashmla", "qutlass", "triton_kernels", "vllm-flash-attn", *more}
    variables = {name: f"FETCHCONTENT_SOURCE_DIR_{name.upper()}" for name in names}
    assert {name: external.variable for name, external in found.items()} == variables
    assert found["cutlass"].spec == GitSpec(f"{GITHUB}/nvidia/cutlass.git", cutlass)
    assert found["triton_kernels"].spec == GitSpec(f"{GITHUB}/triton-lang/triton.git", triton)


def test_comments_letter_case_and_line_ends(tmp_path):
    text = (
        '\ufeffSET(TAG "v1") # set(TAG v2)\r\n# FetchContent_Declare(old GIT_REPOSITORY x)\r\n'
        "fetchcontent_declare(a GIT_REPOSITORY a.git # (pinned\r\n GIT_TAG ${TAG})\r\n"
    )
    found = externals.read(write_files(tmp_path, {"CMakeLists.txt": text}))
    assert found == {"a": externals.External(GitSpec("a.git", "v1"), "FETCHCONTENT_SOURCE_DIR_A")}


@pytest.mark.parametrize("source", ["GIT_REPOSITORY a.git GIT_TAG ${UNSET}", "URL a.tar.gz"])
def test_a_pin_that_cannot_be_read_is_named(tmp_path, source):
    write_files(tmp_path, {"CMakeLists.txt": f"FetchContent_Declare(a {source})"})
    with pytest.raises(Failure, match=r"CMakeLists\.txt: a: its repository and commit"):
        externals.read(tmp_path)
