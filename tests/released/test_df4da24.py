"""A home and a workspace that the first release wrote still open whole."""

import json
import os

from release_tour import project_on
from sparkwheels import index, sources
from sparkwheels.builder.budget import Budget
from sparkwheels.core.home import Home
from sparkwheels.workflows import pipeline
from support import sparkwheels

FIRST, LIVE = "7de5ac5682d7", "9fa41f55ba0e"
WRITTEN_ON = ("--profile", "demo", "--platform", "linux/amd64")


def run(*words):
    done = sparkwheels(*words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def demo(state):
    return project_on(json.loads((state / "toolchain.json").read_text()), "x86_64", "demo")


def test_nothing_is_built_and_the_release_keeps_its_id(state, keep_ubuntu):
    keep_ubuntu()
    lock = (state / "workspace/pins/demo.lock").read_bytes()
    done = pipeline.run(demo(state), pipeline.BuildRequest(Budget(1, 1 << 30)))
    assert (done.release.id, done.promoted) == (LIVE, True)
    assert [(r.wheel.key, r.action) for r in done.results.values()] == [("e17aee434618", "cached")]
    assert (state / "workspace/pins/demo.lock").read_bytes() == lock


def test_the_index_lists_audits_and_rolls_back(state):
    releases = run("index.releases", "--profile", "demo")["releases"]
    assert [release["id"] for release in releases] == [LIVE, FIRST]
    assert run("wheels.audit", *WRITTEN_ON)["ok"]
    assert run("index.rollback", *WRITTEN_ON)["release"] == FIRST
    assert index.promoted(Home.find(), "demo", "x86_64").id == FIRST


def test_the_vault_still_holds_the_source_of_a_server_that_is_gone(state):
    [patch] = run("patches.check", *WRITTEN_ON, "--offline")["patches"]
    assert patch["state"] == "applies"
    [commit] = os.listdir(state / "home/vault/v1/commits")
    assert sources.Vault(Home.find(), offline=True).commits.version(commit) == "1.0"


def test_a_bundle_imports_and_plans_offline(state, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKWHEELS_HOME", str(tmp_path / "other-home"))
    monkeypatch.chdir(tmp_path)
    assert run("sources.import", state / "workspace/tiny.tar")["added"] == 1
    plan = run("wheels.plan", "--profile", "tiny", "--engine", "host", "--offline", "--locked")
    assert [row["component"] for row in plan["wheels"]] == ["tiny"]


def test_hosts_toml_still_names_the_hosts(state):
    done = sparkwheels("doctor", "--hosts", "all", "--profile", "demo", "--json")
    assert "localhost" in {check["host"] for check in json.loads(done.stdout)["checks"]}
