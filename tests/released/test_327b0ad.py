"""A home and a workspace that commit 327b0ad wrote still open whole."""

import json
from pathlib import Path

import pytest

from release_tour import keys_on_a_spark, project_on
from sparkwheels.builder.budget import Budget
from sparkwheels.util.frozen import fingerprint
from sparkwheels.workflows import pipeline
from support import sparkwheels

NO_SSH = {"SPARKWHEELS_SSH": "false"}  # The server's nodes are long gone.


@pytest.fixture
def facts(unpack):
    return json.loads((unpack("327b0ad") / "facts.json").read_text())


def run(*words):
    done = sparkwheels(*words, "--json", env=NO_SSH)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_nothing_is_built_and_the_release_keeps_its_id(facts, keep_ubuntu):
    keep_ubuntu()
    lock = Path("pins/demo.lock").read_bytes()
    project = project_on(facts["toolchain"], "x86_64", "demo")
    done = pipeline.run(project, pipeline.BuildRequest(Budget(1, 1 << 30)))
    assert (done.release.id, done.promoted) == (facts["releases"][-1], True)
    assert [result.action for result in done.results.values()] == ["cached"]
    assert Path("pins/demo.lock").read_bytes() == lock


def test_sparkwheels_toml_still_chooses_the_profile(facts):
    releases = run("index.releases")["releases"]
    assert [release["id"] for release in releases] == facts["releases"][::-1]


def test_the_server_is_still_listed_with_its_nodes(facts):
    done = sparkwheels("models.status", "--json", env=NO_SSH)
    [server] = json.loads(done.stdout)["servers"]
    assert (server["name"], server["model"]) == ("otter", "acme/otter")
    assert [node["host"] for node in server["nodes"]] == ["podman-left", "podman-right"]


def test_a_git_collection_stays_at_its_commit_although_its_server_is_gone(facts):
    lock = Path("models.lock").read_bytes()
    [otter] = (each for each in run("models.list")["recipes"] if each["name"] == "otter")
    assert otter["problem"] is None
    assert Path("models.lock").read_bytes() == lock


def test_a_patch_that_was_open_can_still_be_saved(facts):
    [edits] = Path("../home/edits").iterdir()
    # The folder is named after the workspace's path, which unpacking has changed.
    edits = edits.rename(edits.with_name(f"demo-{fingerprint(str(Path.cwd()))[:8]}"))
    [file] = edits.glob("*/tree/hello/__init__.py")
    file.write_text(file.read_text().replace("morning", "evening"))
    saved = Path(run("patches.edit", "0001", "--save", "--offline")["path"])
    assert saved.name == "0001-be-warmer.patch" and "evening" in saved.read_text()


@pytest.mark.parametrize("cpu", ["aarch64", "x86_64"])
@pytest.mark.parametrize("profile", ["quick", "core"])
def test_copies_of_the_shipped_profiles_keep_their_locks_and_keys(facts, monkeypatch, profile, cpu):
    monkeypatch.chdir("../shipped")
    assert keys_on_a_spark(cpu, profile) == facts["keys"][f"{profile} {cpu}"]
