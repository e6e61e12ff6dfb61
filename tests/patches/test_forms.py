"""A patch has a form for each range of versions, and an edit leaves other versions alone."""

import json
import shutil

import pytest

from gitserver import write_files
from packageserver import PackageServer
from sparkwheels.patches import check
from sparkwheels.patches.forms import read_forms
from sparkwheels.profile.workspace import SHIPPED, Workspace, initialise
from support import sparkwheels
from workspace import member

NATIVE = "vllm/0003-native-code-for-ptx-kernels.patch"


def diff(old, new):
    return f"--- a/hello.py\n+++ b/hello.py\n@@ -1 +1 @@\n-{old}\n+{new}\n"


def result(patch):
    return patch.diffs[0].hunks[0].side("+")[0].strip()


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        *(("0.9", "first"), ("1.9.post1", "first"), ("2.0rc1", "second"), ("2.0", "second")),
        *(("9.1.dev3+g1", "second"), ("10.0", "third"), (None, "third")),
    ],
)
def test_a_version_gets_the_latest_form_that_has_started(tmp_path, version, expected):
    names = {"a.patch": "first", "a@2.0.patch": "second", "a@v10.patch": "third", "a@x.patch": "no"}
    write_files(tmp_path, {name: diff("x", text) for name, text in names.items()})
    assert result(read_forms("a.patch", tmp_path, tmp_path).for_version(version)) == expected


def test_an_old_copy_of_a_shipped_patch_does_not_hide_its_newer_form(workspace, home):
    (workspace.root / "patches/vllm").mkdir(parents=True)
    shutil.copy(SHIPPED / "patches" / NATIVE, workspace.root / "patches" / NATIVE)
    patch = Workspace(workspace.root, home).patch(NATIVE)
    assert patch.for_version("0.35.0").paths == ("cmake/utils.cmake",)
    assert "cmake/cuda_archs.cmake" in patch.for_version("0.36.0").paths


def test_an_edited_copy_is_never_passed_over_and_a_conflict_names_it(workspace, home, tmp_path):
    workspace.write(f"patches/{NATIVE}", diff("old", "mine"))
    initialise(workspace.root)
    form = Workspace(workspace.root, home).patch(NATIVE).for_version("0.36.0")
    assert result(form) == "mine"
    [status] = check([form], tmp_path)
    assert f"this workspace's edited {NATIVE} hides the shipped form for 0.36.0" in status.detail


def test_an_edit_changes_only_the_profiles_on_its_version(workspace):
    def run(task, profile, *words):
        words = (task, f"--profile={profile}", "--json", *words)
        done = sparkwheels(*words, cwd=workspace.root, env=index.env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    workspace.write("patches/a.patch", diff("broken", "mended"))
    for name, version in {"old": "1.0", "demo": "2.0", "twin": "2.0", "new": "3.0"}.items():
        text = f'[components.hello]\nwheel = "hello=={version}"\npatches = ["a.patch"]\n'
        workspace.profile(text, name)
    with PackageServer() as index:
        index.add_wheel("hello", "2.0", {"hello.py": "broken\n"})
        saved = run("patches.edit", "demo", "a", "--", "sh", "-c", "echo better=1 > hello.py")
        assert saved["also_used_by"] == ["twin"]
        [wheel] = run("wheels.build", "demo", "--engine=host", "--component=hello")["wheels"]
    assert member(wheel, "hello.py") == "better=1\n"
    folder = workspace.root / "patches"
    patch = read_forms("a.patch", folder, folder)
    found = [result(patch.for_version(version)) for version in ("1.0", "2.0", "3.0")]
    assert found == ["mended", "better=1", "mended"]
