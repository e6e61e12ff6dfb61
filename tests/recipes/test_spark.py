"""The shipped profiles, and what their children inherit."""

import json
import tarfile
import tomllib

import pytest

from release_tour import RECORDED
from sparkwheels import profile
from sparkwheels.profile.drop import drop_all
from sparkwheels.profile.inherit import merge
from sparkwheels.profile.workspace import SHIPPED, Workspace
from sparkwheels.util.errors import BadInput
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project
from support import sparkwheels

TRITON = "https://github.com/triton-lang/triton.git"
FORK = "https://example.org/triton.git"


@pytest.fixture
def child(workspace, home):
    def load(text, parent="spark", changes=None):
        workspace.profile(f'extends = "{parent}"\n{text}')
        return profile.load(Workspace(workspace.root, home), "demo", changes or {})

    return load


def test_source_compiles_everything_and_excuses_nothing():
    settings = Project.open("source", offline=True).profile
    recipes = {recipe.recipe: recipe for recipe in settings.components.values()}
    assert not [recipe for recipe in recipes.values() if recipe.wheel]
    assert recipes["vllm"].externals == "compile"
    assert {"@all", "@serving"} <= set(recipes["flashinfer-jit-cache"].modules)
    assert recipes["flashinfer-cubin"].cubins == "arch"
    assert {"triton", "flashinfer-cubin"} <= recipes.keys()
    assert "triton-kernels" not in recipes  # It would shadow vLLM's own.
    assert not settings.audit.accept


def test_mxfp4_swaps_cutlass_and_has_no_patch_for_another_vllm():
    project = Project.open("mxfp4", offline=True)
    [(path, (url, _))] = project.profile.components["flashinfer"].source_spec().replacements.items()
    assert (path, url) == ("3rdparty/cutlass", "https://github.com/christopherowen/cutlass.git")
    names = [patch.name for series in project.patches.values() for patch in series]
    assert names == ["vllm/mxfp4-qutlass-for-gb10.patch"]


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("source", ["vllm", "triton-lang/triton.git"]),
        ("mxfp4", ["christopherowen/vllm.git", "christopherowen/flashinfer.git", "nvcr.io"]),
    ],
)
def test_offline_they_name_what_is_missing_and_what_would_work(name, missing, home, tmp_path):
    assert not (SHIPPED / f"pins/{name}.lock").exists()
    done = sparkwheels("wheels.all", "--profile", name, "--offline", "--engine=host", cwd=tmp_path)
    assert done.returncode == 1
    errors = done.stderr.partition("error: ")[2]
    assert [word for word in missing if word not in errors] == []
    advice = errors.partition("These profiles need only a package index:")[2]
    assert "quick" in advice
    assert "spark" in advice
    assert not (home.root / "locks").exists()


@pytest.mark.parametrize("name", ["quick", "core", "spark"])
def test_a_profile_that_ships_a_lock_is_current_and_needs_only_a_package_index(name):
    project = Project.open(name, "host", offline=True)
    lock = current_lock(project, locked=True)
    assert {pinned.pin.kind for _, pinned in lock.pins()} == {"package"}
    assert project.profile.components["flashinfer-cubin"].cubins == "none"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"ref": "main"}, ("triton", TRITON, "main")),
        ({"git": FORK}, ("triton", FORK, "HEAD")),
        ({"git": FORK, "ref": "v1"}, ("triton", FORK, "v1")),
        ({"recipe": "triton", "ref": "v1"}, ("triton", TRITON, "v1")),
        ({"path": "/src/triton"}, ("triton", "", "HEAD")),
        ({"wheel": "triton==3.7.0"}, ("triton-release", "", "HEAD")),
    ],
)
def test_triton_is_compiled_when_a_child_or_a_flag_gives_it_a_source(child, settings, expected):
    lines = "".join(f'{key} = "{value}"\n' for key, value in settings.items())
    by_file = child(f"[components.triton]\n{lines}").components["triton"]
    by_flags = child("", changes={"components": {"triton": settings}}).components["triton"]
    assert by_file == by_flags
    assert (by_file.recipe, by_file.git, by_file.ref) == expected


def test_a_ref_keeps_the_repository_that_a_child_has_chosen(child):
    flags = {"components": {"triton": {"ref": "v2"}}}
    triton = child(f'[components.triton]\ngit = "{FORK}"', changes=flags).components["triton"]
    assert (triton.git, triton.ref) == (FORK, "v2")


def names_in(value, path=""):
    """Yield every name by which `drop` can remove a part of these settings."""
    if isinstance(value, list):
        yield from value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield path + key
            yield from names_in(inner, f"{path}{key}.")


@pytest.mark.parametrize("parent", ["quick", "core", "spark"])
@pytest.mark.parametrize("release", ["df4da24", "327b0ad"])
def test_all_that_a_release_passed_on_can_still_be_dropped(workspace, child, release, parent):
    released = {}
    with tarfile.open(RECORDED / f"{release}.tar.xz") as state:
        for name in ("quick", "core", "spark"):
            [path] = [p for p in state.getnames() if p.endswith(f"shipped/pins/{name}.toml")]
            table = tomllib.load(state.extractfile(path))
            table = {key: table[key] for key in table if key not in ("extends", "also_drop")}
            released = merge(drop_all(released, table.pop("drop", []), {}, bool), table)
            if name == parent:
                break
    refused = []
    for name in names_in(released):
        try:
            child(f"drop = [{json.dumps(name)}]", parent)
        except BadInput as error:
            if "drop: nothing called" in error.message:
                refused.append(name)
    assert refused == []


def test_a_child_that_drops_flashinfer_or_its_modules_is_asked_for_nothing_new(child):
    requires = '"flashinfer-norm", "flashinfer-decode", "flashinfer-fp4-quant"'
    settings = child(f'drop = ["flashinfer", "flashinfer-jit-cache", {requires}]', "quick")
    assert not [name for name in (*settings.components, *settings.audit.require) if "infer" in name]
    assert child('drop = ["@all"]').components["flashinfer-jit-cache"].modules == ("@minimal",)


@pytest.mark.parametrize(
    "name",
    [
        *("nrom", "tritno", "triton.gti", "audit.requires", "audit.acept.x", "image.env.MAX_JBOS"),
        *("flashinfer-nrom", "@servign", "vllm/0002-keep-arch.patch", "fp8-gem", "fp8-gemmm"),
        *("nvfp4-mooe", "nvfp4_moe"),
    ],
)
def test_a_misspelt_drop_is_refused(child, name):
    with pytest.raises(BadInput, match="drop: nothing called"):
        child(f'drop = ["{name}"]')


def test_a_child_that_declares_the_cubins_itself_still_gets_them(child):
    table = '[components.flashinfer-cubin]\nrecipe = "flashinfer-cubin"\nneeds = ["flashinfer"]'
    assert child(table, "quick").components["flashinfer-cubin"].cubins == "all"
