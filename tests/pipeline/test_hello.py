"""The whole pipeline on small projects, through the real command."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from uv import find_uv_bin

from gitserver import GitServer
from packageserver import PackageServer
from sparkwheels import index
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.sources.upstream import default_index
from sparkwheels.util import files
from support import FIXTURES, sparkwheels
from workspace import GREETING_PATCH, HELLO, actions, member

pytestmark = [pytest.mark.network, pytest.mark.slow]
SIX = '[components.six]\nwheel = "six==1.17.0"\n'


def promoted(home):
    return index.promoted(home, "demo", parse_cpu()).id


def test_the_smallest_profile_from_git_to_another_machine(workspace, home, tmp_path):
    workspace.write("patches/hello/0001-greeting.patch", GREETING_PATCH)
    with GitServer(tmp_path / "git") as server:
        sources = {
            name: (FIXTURES / "hello" / name).read_text()
            for name in ("pyproject.toml", "hello/__init__.py")
        }
        repository = server.repository("hello", sources)
        repository.tag("v1.0")
        workspace.profile(
            f'arch = "sm_121a"\n[components.hello]\ngit = "{repository.url}"\nref = "v1.0"\n'
            'patches = ["hello/0001-greeting.patch"]'
        )
        first = workspace.run("wheels.all")
    [wheel] = first["wheels"]
    assert wheel["action"] == "built"
    assert wheel["version"] == f"1.0+sm121a.{wheel['key']}"
    assert files.sha256(Path(wheel["path"])) == wheel["sha256"]
    assert json.loads(member(wheel, "sparkwheels.json"))["inputs"]["source"] == repository.head
    assert not list(home.vault.rglob("torch*"))

    second = workspace.run("wheels.all", "--offline")
    assert (second["release"], actions(second)) == (first["release"], {"hello": "cached"})

    other = tmp_path / "other"
    subprocess.run(
        [find_uv_bin(), "venv", "--quiet", "--python", sys.executable, other], check=True
    )
    with index.connect(home, default_index()) as client:
        pip = [sys.executable, "-m", "pip", "--python", other / "bin/python", "install", "--quiet"]
        subprocess.run([*pip, "-i", f"{client.url}/demo/simple/", "sparkwheels-stack"], check=True)
    assert subprocess.check_output([other / "bin/hello"], text=True) == "good morning\n"

    files.remove(home.wheels / wheel["key"])  # And the repository is gone for good.
    assert workspace.run("wheels.all", "--offline")["wheels"][0]["sha256"] == wheel["sha256"]


def test_plan_says_why_and_a_failure_leaves_the_release_as_it_was(workspace, home):
    first = workspace.run("wheels.all")
    assert [row["action"] for row in workspace.run("wheels.plan")["wheels"]] == ["cached"]
    workspace.write("patches/warm.patch", GREETING_PATCH)
    workspace.profile(f'{HELLO}patches = ["warm.patch"]')
    [row] = workspace.run("wheels.plan")["wheels"]
    assert (row["action"], row["why"]) == ("build", ["patches: none -> warm.patch"])

    workspace.write(
        "patches/warm.patch", GREETING_PATCH.replace('"good morning"', "undefined_name")
    )
    done = workspace.attempt("wheels.all")
    assert done.returncode == 1
    assert "NameError" in done.stderr
    assert promoted(home) == first["release"]
    assert files.sha256(Path(first["wheels"][0]["path"])) == first["wheels"][0]["sha256"]


def test_a_new_version_needs_no_network(workspace):
    project, module = (
        workspace.root / "hello/pyproject.toml",
        workspace.root / "hello/hello/__init__.py",
    )
    project.write_text(project.read_text().replace('version = "1.0"', 'dynamic = ["version"]'))
    for version, flags in (("1.0", []), ("1.1", ["--offline"])):
        module.write_text(f'__version__ = "{version}"\n')
        [row] = workspace.run("wheels.plan", *flags)["wheels"]
        assert row["version"].startswith(f"{version}+")


def test_two_runs_at_once_agree_and_build_once(workspace):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(workspace.run, ["wheels.all"] * 2))
    assert len({result["release"] for result in results}) == 1
    assert sorted(actions(result)["hello"] for result in results) == ["built", "cached"]


def test_a_second_host_fetches_and_builds_nothing(workspace, home, tmp_path):
    first = workspace.run("wheels.all")
    with index.connect(home) as client:
        env = {
            "SPARKWHEELS_HOME": str(tmp_path / "second"),
            "SPARKWHEELS_INDEX_URL": client.url,
            "SPARKWHEELS_INDEX_TOKEN": sparkwheels("index.token").stdout.strip(),
        }
        second = workspace.run("wheels.all", env=env)
    assert (second["release"], actions(second)) == (first["release"], {"hello": "fetched"})
    assert not (tmp_path / "second/vault").exists()


def test_a_one_off_is_staged_only_and_leaves_the_lock(workspace, home):
    first = workspace.run("wheels.all")
    lock = (workspace.root / "pins/demo.lock").read_text()
    workspace.write("mine/hello/__init__.py", 'GREETING = "mine"\n')
    workspace.write("mine/pyproject.toml", (workspace.root / "hello/pyproject.toml").read_text())
    mine = workspace.run("wheels.build", "--component", "hello", "--path", "mine")
    assert "mine" in member(mine["wheels"][0], "__init__.py")
    assert (mine["promoted"], promoted(home)) == (False, first["release"])
    assert (workspace.root / "pins/demo.lock").read_text() == lock

    assert (
        workspace.run("wheels.smoke", "--release", mine["release"], "--promote")["depth"] == "load"
    )
    assert promoted(home) == mine["release"]
    pruned = sparkwheels("wheels.prune", "--keep", "0", "--days", "0", "--json")
    assert json.loads(pruned.stdout)["releases"] == [f"demo {first['release']}"]
    assert [path.name for path in home.wheels.iterdir()] == [mine["wheels"][0]["key"]]


def test_a_release_wheel_is_patched_and_needed_by_another_component(workspace):
    workspace.write(
        "patches/new.patch", "--- /dev/null\n+++ b/seven.py\n@@ -0,0 +1 @@\n+SEVEN = 7\n"
    )
    project = workspace.root / "hello/pyproject.toml"  # A backend of its own, which imports that.
    text = project.read_text().replace('"flit_core.buildapi"', '"backend"\nbackend-path = ["."]')
    project.write_text(text)
    workspace.write("hello/backend.py", "import seven\nfrom flit_core.buildapi import *")
    workspace.profile(f'{SIX}patches = ["new.patch"]\n{HELLO}needs = ["six"]')
    part = workspace.run("wheels.build", "--component", "six")
    assert (part["release"], actions(part)) == (None, {"six": "repacked"})
    assert member(part["wheels"][0], "seven.py") == "SEVEN = 7\n"
    assert actions(workspace.run("wheels.all")) == {"six": "cached", "hello": "built"}


def test_a_plugin_in_plain_python_is_not_rebuilt_with_what_it_needs(workspace):
    workspace.profile(f'{SIX}{HELLO}needs = ["six"]')
    workspace.run("wheels.all")
    workspace.write("patches/new.patch", "--- /dev/null\n+++ b/seven.py\n@@ -0,0 +1 @@\n+A = 7\n")
    workspace.profile(f'{SIX}patches = ["new.patch"]\n{HELLO}needs = ["six"]')
    assert actions(workspace.run("wheels.all")) == {"six": "repacked", "hello": "cached"}


def test_smoke_does_not_see_a_package_that_the_release_has_dropped(workspace):
    project = workspace.root / "hello/pyproject.toml"
    project.write_text(project.read_text().replace('["six"]', "[]"))
    workspace.write("hello/hello/__init__.py", "import six")
    workspace.profile(SIX + HELLO)
    workspace.run("wheels.all")
    workspace.profile(HELLO)
    assert "No module named 'six'" in workspace.attempt("wheels.all").stderr


def test_a_release_whose_requirements_clash_is_not_promoted(workspace, home):
    project = workspace.root / "hello/pyproject.toml"
    project.write_text(project.read_text().replace('"six"', '"six<1"'))
    workspace.profile(SIX + HELLO)
    done = workspace.attempt("wheels.all")
    assert (done.returncode, index.promoted(home, "demo", parse_cpu())) == (1, None)
    assert "hello 1.0 needs six<1" in done.stderr
    workspace.profile(f'{SIX}{HELLO}[runtime]\noverrides = ["six>=1"]')
    assert "Requires-Dist: six>=1\n" in member(workspace.run("wheels.all")["wheels"][1], "METADATA")


@pytest.mark.parametrize(
    ("text", "words", "status", "expected"),
    [
        (HELLO, ["--component", "helo"], 2, "Did you mean 'hello'?"),
        (f'{HELLO}patches = ["gone.patch"]', [], 2, "there is no patches/gone.patch"),
        (f'{SIX}patches = ["native.patch"]', [], 2, "csrc/x.cu is native code"),
        (f'{HELLO}patches = ["misfit.patch"]', [], 1, "misfit.patch conflicts: hello/__init__.py"),
        ('[components.hello]\npath = "nowhere"', [], 2, "nowhere is not a directory"),
        ('[components.hello]\ngit = "http://127.0.0.1:1/x.git"', [], 1, "127.0.0.1:1/x.git"),
    ],
)
def test_bad_input_ends_in_a_few_lines(workspace, text, words, status, expected):
    workspace.write(
        "patches/native.patch", "--- /dev/null\n+++ b/csrc/x.cu\n@@ -0,0 +1 @@\n+int x;\n"
    )
    workspace.write("patches/misfit.patch", GREETING_PATCH.replace('-GREETING = "hello"', "-other"))
    workspace.profile(text)
    done = workspace.attempt("wheels.all", *words)
    assert done.returncode == status
    assert expected in done.stderr
    assert "demo.toml" in done.stderr
    assert len(done.stderr.splitlines()) <= 6


def test_a_wrong_hash_is_refused(workspace):
    with PackageServer() as server:
        server.add_sdist("hello", "1.0")
        workspace.profile(
            f'upstream_index = "{server.url}"\n'
            f'[components.hello]\nsdist = "hello==1.0"\nsha256 = "{"0" * 64}"'
        )
        done = workspace.attempt("wheels.all")
    assert done.returncode == 2
    assert "demo.toml: hello: hello-1.0.tar.gz has sha256" in done.stderr


@pytest.mark.parametrize("words", ["--list", "wheels.plan --profile demo --engine host --json"])
def test_a_reader_that_leaves_early_gets_no_traceback(workspace, words):
    reading, writing = os.pipe()
    os.close(reading)
    argv = [sys.executable, "-m", "sparkwheels", *words.split()]
    done = subprocess.run(
        argv, cwd=workspace.root, stdout=writing, stderr=subprocess.PIPE, text=True
    )
    os.close(writing)
    assert done.returncode == 141
    assert "BrokenPipeError" not in done.stderr
