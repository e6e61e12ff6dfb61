import os
import shutil
import subprocess

import pytest

from sparkwheels.workflows.housekeeping import disk
from support import need

MEGABYTE = 1 << 20


def test_a_shared_file_counts_once_and_each_part_says_what_frees_it(home, monkeypatch):
    monkeypatch.setattr(disk, "installed_engines", list)
    monkeypatch.setenv("HF_HOME", str(home.root / "none"))
    for name, size in (("vault/a", 3), ("cache/parts/b", 2), ("cache/new/c", 1)):
        (home.root / name).parent.mkdir(parents=True)
        (home.root / name).write_bytes(os.urandom(size * MEGABYTE))
    os.link(home.root / "vault/a", home.root / "cache/parts/a")
    uses = disk.disk_use(home)
    assert [(use.holds, use.bytes // MEGABYTE) for use in uses] == [
        ("sources and dependencies", 3),
        ("compiled kernels", 2),
        ("other caches", 1),
    ]
    assert uses[1].freed_by.startswith("wheels.prune --days 0")


def test_models_are_found_where_hf_hub_cache_puts_them(home, tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "installed_engines", list)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    (tmp_path / "weights").write_bytes(os.urandom(MEGABYTE))
    assert [(use.holds, use.place) for use in disk.disk_use(home)] == [("models", str(tmp_path))]


def test_an_engine_that_does_not_answer_is_named(home, tmp_path, monkeypatch, capsys):
    need(shutil.which("docker"), "Docker's client")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").symlink_to(shutil.which("docker"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/stopped.sock")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "none"))
    assert disk.disk_use(home) == []
    said = capsys.readouterr().err
    assert "leaves out docker's images and volumes" in said and "podman" not in said


def test_layers_under_several_images_count_once():
    assert disk.unshared_bytes({("a",): 10, ("a", "b"): 15, ("a", "c", "d"): 30, ("e",): 1}) == 36


@pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
def test_an_engines_images_and_volumes_are_measured(engine, home, monkeypatch):
    monkeypatch.setattr(disk, "installed_engines", lambda: [engine.client])
    volume = f"sparkwheels-jit-test-{os.urandom(4).hex()}"
    run = [engine.name, "run", "--rm", "--network=none", f"--volume={volume}:/v", engine.image]
    subprocess.run([*run, "sh", "-c", "head -c 5000000 /dev/urandom >/v/file"], check=True)
    try:
        sizes = {use.place: use.bytes for use in disk.disk_use(home)}
    finally:
        subprocess.run([engine.name, "volume", "rm", volume], check=True, capture_output=True)
    assert sizes[f"{engine.name} volumes"] >= 5_000_000
    assert sizes[f"{engine.name} images"] > 100 * MEGABYTE
