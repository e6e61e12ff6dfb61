import re
import shutil
import subprocess

import pytest

from serving.test_servers import python_image
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.engines.commands import ContainerSpec, EngineClient
from sparkwheels.image.mods import add_mods
from sparkwheels.scripts import apply_mods, install_layer
from sparkwheels.util.errors import Failure
from support import need

DIFF = "--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-old\n+new\n"


@pytest.fixture
def apply(tmp_path):
    """Run a mod that has a.py, a diff that fits it, and two that do not."""

    def apply(script):
        mod = tmp_path / "fix"
        mod.mkdir()
        (mod / "run.sh").write_text(script)
        (mod / "a.py").write_text("old\n")
        (mod / ".env").write_text("TOKEN=1")
        (mod / "good.diff").write_text(DIFF.format("a.py"))
        (mod / "moved.diff").write_text(DIFF.format("elsewhere/a.py"))
        (mod / "stale.diff").write_text("--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-older\n+newer\n")
        return apply_mods.apply(mod, tmp_path / "workspace", {"MODE": "fast"})

    need(shutil.which("patch"), "patch")
    return apply


@pytest.mark.parametrize(
    "script",
    [
        "patch -f -p1 < stale.diff || echo skipping",
        "git apply stale.diff; git apply good.diff",
        "if patch -f --dry-run -p1 -i stale.diff; then patch -p1 -i stale.diff; fi",
        "cat moved.diff | git apply - || true",
        "false | patch -p1",
    ],
)
def test_a_mod_that_goes_on_after_a_failed_patch_fails(apply, script):
    with pytest.raises(SystemExit, match=r"mod fix failed: `.*` did not apply to (b/.*a|anyth)"):
        apply(script)


@pytest.mark.parametrize(
    ("script", "result"),
    [
        ("git apply good.diff; patch -N -p1 < good.diff || git apply good.diff || true", "new"),
        ("git apply -R --check good.diff || patch -p1 --input=good.diff", "new"),
        ("git apply moved.diff || git apply good.diff", "new"),
        ("patch -NRp1 < good.diff || true", "old"),
    ],
    ids=["applied already", "asked first", "another form", "reverted already"],
)
def test_a_patch_that_is_in_place_is_no_failure(apply, tmp_path, script, result):
    assert apply(script) == []
    assert (tmp_path / "workspace/mods/fix/a.py").read_text() == f"{result}\n"


def test_a_mod_sees_its_variables_and_leaves_no_dotenv(apply, tmp_path):
    [note] = apply('[ "$MODE" = fast ] && test -f .env || exit 1; sleep 1 &')
    assert "starts a program in the background" in note
    assert not list(tmp_path.glob("workspace/**/.env"))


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


def test_a_layer_of_mods_gets_no_secret_and_keeps_no_variable(rig, home, tmp_path, monkeypatch):
    image = python_image(rig)
    for name, value in rig.store("podman-head").env.items():
        monkeypatch.setenv(name, value)
    mods = {"@theirs/show": tmp_path / "show", "mods/stale": tmp_path / "stale"}
    for folder, script in zip(mods.values(), ["set > seen", "exit 1"], strict=True):
        folder.mkdir()
        (folder / "run.sh").write_text(f"#!/bin/sh\n{script}")
    env = {"MODE": "fast", "HF_TOKEN": "hunter2", "MIRROR": "https://me:hunter2@example.org"}
    with pytest.raises(Failure, match="mod stale failed") as failure:
        add_mods(home, "podman", parse_cpu(), image, mods, env)
    assert re.findall(r"--skip-mod \S+", failure.value.hint) == ["--skip-mod mods/stale"]

    del mods["mods/stale"]
    tag = add_mods(home, "podman", parse_cpu(), image, mods, env)
    client = EngineClient("podman")
    seen = client.run(ContainerSpec(tag, ["cat", "mods/show/seen"]))
    assert "MODE='fast'" in seen and "hunter2" not in seen
    assert "MODE=" not in str(client.inspect_image(tag))
