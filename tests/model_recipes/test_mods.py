import shutil
import subprocess

import pytest

from sparkwheels.scripts import apply_mods, install_layer
from support import need

DIFF = "--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-old\n+new\n"


@pytest.fixture
def apply(tmp_path):
    def apply(script):
        (tmp_path / "fix").mkdir()
        (tmp_path / "fix/run.sh").write_text(script)
        (tmp_path / "fix/a.diff").write_text(DIFF.format("absent.py"))
        return apply_mods.apply(tmp_path / "fix", tmp_path / "workspace")

    need(shutil.which("patch"), "patch")
    return apply


@pytest.mark.parametrize(
    ("script", "notes"),
    [
        ("patch -t -p1 < a.diff || echo skipping", ["went on after `patch -t -p1` had failed"]),
        ("git apply a.diff; true", ["went on after `git apply a.diff` had failed"]),
        ("git apply --check a.diff || patch -t --dry-run < a.diff || true", []),
        ("sleep 1 &", ["starts a program in the background, which will not run beside the server"]),
    ],
)
def test_what_a_mod_hides_is_told(apply, script, notes):
    assert apply(script) == [f"mod fix {note}" for note in notes]


@pytest.mark.parametrize("base_has_packages", [False, True])
def test_a_diff_that_spells_out_the_usual_path_applies(tmp_path, base_has_packages):
    need(shutil.which("patch"), "patch")
    site, usual = tmp_path / "opt/site-packages", tmp_path / "usr/local/dist-packages"
    (site / "vllm").mkdir(parents=True)
    (site / "vllm/a.py").write_text("old\n")
    if base_has_packages:
        (usual / "torch").mkdir(parents=True)
    install_layer.link_packages(site, usual)
    diff = DIFF.format("usr/local/dist-packages/vllm/a.py")
    subprocess.run(["patch", "-p1", "-d", tmp_path], input=diff, text=True, check=True)
    assert (site / "vllm/a.py").read_text() == "new\n"
    assert (usual / "torch").exists() == base_has_packages
