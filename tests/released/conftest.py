import shutil
from pathlib import Path

import pytest

from release_tour import RECORDED


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Enter what a release stored: a home, a workspace, and its shipped profiles and patches."""

    def release(commit):
        shutil.unpack_archive(RECORDED / f"{commit}.tar.xz", tmp_path / "state")
        monkeypatch.setenv("SPARKWHEELS_HOME", str(tmp_path / "state/home"))
        monkeypatch.chdir(tmp_path / "state/workspace")
        return tmp_path / "state"

    return release


@pytest.fixture
def keep_ubuntu():
    """Name the base that was the default then. A release's id hashes its base."""

    def name_it():
        with Path("pins/demo.toml").open("a") as profile:
            profile.write('[base]\nimage = "docker.io/library/ubuntu:24.04"\n')

    return name_it


@pytest.fixture
def state(unpack):
    return unpack("df4da24")
