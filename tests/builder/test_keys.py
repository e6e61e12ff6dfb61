"""Every input that matters changes a key, and no other does."""

import ast
import re
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.version import Version

from sparkwheels.builder.plan import key_of, plan
from sparkwheels.engines import Toolchain
from sparkwheels.engines.host import HostEngine
from sparkwheels.lock import file
from sparkwheels.lock.environments import BuildHost
from sparkwheels.profile.inherit import merge
from sparkwheels.recipes import cuda_home
from sparkwheels.util.frozen import fingerprint
from sparkwheels.workflows.project import Project
from support import CHECKOUT

LOCK = CHECKOUT / "pins/core.lock"
VLLM, CACHE, CUBIN = {"vllm"}, {"flashinfer-jit-cache"}, {"flashinfer-cubin"}
FLASHINFER = {"flashinfer"} | CACHE | CUBIN
COMPILED = VLLM | CACHE
ALL = COMPILED | FLASHINFER | {"triton", "cuda-home"}
TOOLCHAIN = Toolchain(
    system="Ubuntu",
    executable="/usr/bin/python3",
    python="3.12",
    glibc="2.39",
    compiler="g++ 13.3.0",
    ccache=True,
    packages={},
)
PATCH = "--- /dev/null\n+++ b/new.py\n@@ -0,0 +1 @@\n+x = 1\n"

# Each change, and the components whose keys it must move.
CHANGES = [
    ("profile", {"arch": "12.0f"}, ALL),
    ("profile", {"components": {"vllm": {"env": {"A": "1"}}}}, VLLM),
    ("profile", {"components": {"vllm": {"rust": "omit"}}}, VLLM),
    ("profile", {"components": {"vllm": {"cmake": {"CMAKE_BUILD_TYPE": "Debug"}}}}, VLLM),
    ("profile", {"components": {"flashinfer": {"patches": ["new.patch"]}}}, FLASHINFER),
    ("profile", {"components": {"flashinfer-jit-cache": {"modules": ["page"]}}}, CACHE),
    ("profile", {"runtime": {"overrides": ["transformers==4.57.0"]}}, VLLM),
    ("profile", {"base": {"apt": ["libnuma-dev"]}}, COMPILED),
    ("profile", {"base": {"image": "example.org/other:1"}}, COMPILED),
    ("cpu", "x86_64", ALL - {"flashinfer", "cuda-home"}),
    ("toolchain", {"compiler": "g++ 14.2.0"}, COMPILED),
    ("toolchain", {"glibc": "2.41"}, COMPILED),
    ("toolchain", {"python": "3.13"}, COMPILED | CUBIN | {"triton"}),
    ("profile", {"driver": 595}, set()),
    ("profile", {"upstream_index": "https://mirror.example/simple"}, set()),
    ("profile", {"image": {"tag": "mine", "apt": ["vim"]}}, set()),
    ("profile", {"audit": {"accept": {"x": "y"}}}, set()),
    ("profile", {"runtime": {"packages": ["six"]}}, set()),
    ("profile", {"components": {"flashinfer-jit-cache": {"modules": ["sampling"]}}}, set()),
    ("toolchain", {"executable": "/opt/python", "ccache": False, "system": "Other"}, set()),
]


def keys(changes=()):
    edits, toolchain, cpu = {}, TOOLCHAIN, "aarch64"
    for kind, value, _ in changes:
        edits = merge(edits, value) if kind == "profile" else edits
        toolchain = toolchain.model_copy(update=value) if kind == "toolchain" else toolchain
        cpu = value if kind == "cpu" else cpu
    project = Project.open("core", changes=edits)
    host = BuildHost(project.vault, HostEngine(), cpu, project.profile.base)
    host.engine.toolchain = toolchain
    return {
        name: target.key for name, target in plan(project.loaded, host, file.read(LOCK)).items()
    }


@pytest.fixture(autouse=True)
def in_workspace(workspace, monkeypatch):
    workspace.write("patches/new.patch", PATCH)
    monkeypatch.chdir(workspace.root)


def moved(changes):
    before, after = keys(), keys(changes)
    return {name for name in before if before[name] != after[name]}


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: str(change[1]))
def test_one_change(change):
    assert moved([change]) == change[2]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(CHANGES), max_size=5))
def test_any_changes_together(changes):
    assert moved(changes) == set().union(*(change[2] for change in changes))


def test_the_workspace_and_a_patchs_header_do_not_matter(workspace):
    before = keys()
    shutil.copytree(CHECKOUT / "patches", workspace.root / "patches", dirs_exist_ok=True)
    for path in (workspace.root / "patches/vllm").iterdir():
        path.write_text("Note: edited.\n" + path.read_text(), newline="\r\n")
    assert keys() == before


@given(st.text())
def test_a_key_survives_as_a_local_version(text):
    key = key_of({"source": text})
    assert len(key) == 12
    assert Version(f"1+sm121a.{key}").local.endswith(key)


def test_the_cuda_home_script_does_what_its_revision_stands_for():
    tree = ast.parse(cuda_home.SCRIPT.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    words = re.findall(r"\w+", ast.unparse(tree))
    # If the code has changed, give SCRIPT_REVISION a new value and update both of these.
    assert (fingerprint(words)[:16], cuda_home.SCRIPT_REVISION) == (
        "3a77ee5ebd2a2189",
        "c31e546bcb77b8db",
    )
