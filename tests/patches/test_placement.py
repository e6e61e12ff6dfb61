"""Patches that were made in another folder."""

import pytest

from gitserver import write_files
from sparkwheels.patches.patch import from_bytes
from sparkwheels.patches.placement import MissingFiles, PathPlacement, place
from sparkwheels.util.errors import BadInput

TREE = {
    "src/hello/core.py": "old\n",
    "src/hello/a/util.py": "old\n",
    "src/hello/b/util.py": "old\n",
    "src/hello/a/model.py": "other\n",
    "src/hello/b/model.py": "old\n",
    "src/hello/setup.py": "old\n",
    "src/hello/changed.py": "other\n",
    "setup.py": "other\n",
}
INSTALLED = "usr/local/lib/python3.12/dist-packages"


def change(path):
    return f"--- {path}\n+++ {path}\n@@ -1 +1 @@\n-old\n+new\n"


def creation(path):
    return f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+new\n"


@pytest.fixture
def paths_of(tmp_path):
    def placed(text, chosen=None):
        patch = from_bytes(text.encode(), "x.patch", any_paths=True)
        return place(patch, write_files(tmp_path, TREE), lambda _: True, chosen).paths

    return placed


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("src/hello/core.py", "src/hello/core.py"),
        (f"{INSTALLED}/hello/core.py", "src/hello/core.py"),
        ("/opt/venv/lib/python3.13/site-packages/hello/core.py", "src/hello/core.py"),
        ("/workspace/hello/src/hello/core.py", "src/hello/core.py"),
        ("../src/hello/core.py", "src/hello/core.py"),
        ("core.py", "src/hello/core.py"),
        ("model.py", "src/hello/b/model.py"),  # Of two, the one that its lines match.
        ("setup.py", "src/hello/setup.py"),
        ("changed.py", "src/hello/changed.py"),  # The only one, though it will conflict.
    ],
)
def test_the_one_reading_that_fits_is_taken(paths_of, written, meant):
    assert paths_of(change(written)) == (meant,)


def test_new_files_go_beside_the_changed_ones(paths_of):
    both = creation("new.py") + change("core.py")
    assert paths_of(both) == ("src/hello/core.py", "src/hello/new.py")
    assert paths_of(creation(f"/{INSTALLED}/hello/new.py")) == ("hello/new.py",)


def test_two_readings_are_left_to_the_user(paths_of):
    with pytest.raises(BadInput, match="any of 2 files") as raised:
        paths_of(change("util.py"))
    assert "--directory src/hello/a" in raised.value.hint
    assert paths_of(change("x/util.py"), PathPlacement(1, "src/hello/b/")) == (
        "src/hello/b/util.py",
    )


@pytest.mark.parametrize(
    ("text", "chosen", "message"),
    [
        (change("src/hello/gone.py") + change("src/hello/core.py"), None, "not in the source"),
        (change(f"{INSTALLED}/other/core.py"), None, "other/core.py, which is not in"),
        (creation("/etc/motd"), None, "outside the tree"),
        (creation("../new.py") + change("src/hello/core.py"), None, "outside the tree"),
        (creation("new.py"), PathPlacement(directory=".."), "outside the tree"),
    ],
)
def test_a_missing_file_is_bad_input_and_no_conflict(paths_of, text, chosen, message):
    with pytest.raises(MissingFiles, match=message):
        paths_of(text, chosen)
