"""Which profile a command uses, and that its hints and its help keep to the user's words."""

import json
import sys

import pytest

from sparkwheels import cli
from sparkwheels.cli import hints
from sparkwheels.profile.defaults import default_profile, read_defaults, store_profile
from sparkwheels.util.errors import BadInput
from support import sparkwheels


def test_the_flag_wins_over_the_variable_and_that_over_the_stored_profile(workspace):
    def asked_for(*words, **env):
        done = sparkwheels("wheels.audit", "--json", *words, cwd=workspace.root, env=env)
        return json.loads(done.stdout)["error"].split()[1]

    assert sparkwheels("profiles.use", "Demo", cwd=workspace.root).returncode == 0
    assert asked_for() == "demo"
    assert asked_for(SPARKWHEELS_PROFILE="core") == "core"
    assert asked_for("--profile", "spark", SPARKWHEELS_PROFILE="core") == "spark"


def test_storing_a_profile_keeps_the_files_comments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert default_profile() == "spark"
    (tmp_path / "sparkwheels.toml").write_text('# Mine.\r\nProfile = "core"\r\n', "utf-8-sig")
    assert default_profile() == "core"
    store_profile("quick")
    saved = (tmp_path / "sparkwheels.toml").read_bytes()
    assert saved == '# Mine.\r\nProfile = "quick"\r\n'.encode("utf-8-sig")


def test_a_linked_file_stays_a_link_and_keeps_its_mode_and_caches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared = tmp_path / "dotfiles.toml"
    shared.write_text('format = "1"\n[[Caches]]\nURL = "https://example.org/a"\nkey = "k"\n')
    shared.chmod(0o600)
    (tmp_path / "sparkwheels.toml").symlink_to(shared)
    store_profile("quick")
    assert (tmp_path / "sparkwheels.toml").is_symlink()
    assert shared.stat().st_mode & 0o777 == 0o600
    stored = read_defaults()
    assert (stored.profile, stored.caches[0].url) == ("quick", "https://example.org/a")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('profil = "a"', "Did you mean 'profile'"),
        ("profile = ", "Invalid value"),
        ("format = 2", "needs a newer sparkwheels"),
        ('format = "one"', "write format = 1"),
        ('[[caches]]\nurl = "a"', "caches.0.key: Field required"),
    ],
)
def test_a_malformed_file_is_named_and_kept(tmp_path, monkeypatch, text, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sparkwheels.toml").write_text(text)
    with pytest.raises(BadInput, match=f"sparkwheels.toml.*{cause}"):
        store_profile("quick")
    assert (tmp_path / "sparkwheels.toml").read_text() == text


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        ("Run `image.build`.", "Run `image.build --profile mine --engine podman`."),
        ("Run pins.lock --profile a.", "Run pins.lock --engine podman --profile a."),
        ("Try `sparkwheels index.releases`.", "Try `./run invoke index.releases --profile mine`."),
        ("Stop it with index.down.", "Stop it with index.down."),
        ("Edit `pins.toml`, or run doctor.", "Edit `pins.toml`, or run doctor."),
    ],
)
def test_a_hint_repeats_the_flags_that_its_task_takes(monkeypatch, hint, expected):
    monkeypatch.setenv(hints.LAUNCHER_VARIABLE, "./run invoke")
    monkeypatch.setattr(hints, "given_flags", {})
    hints.remember({"profile": "mine", "engine": "podman", "platform": ""}, {"engine": "auto"})
    assert hints.with_user_flags(hint) == expected


@pytest.mark.parametrize("task", cli.namespace.task_names)
def test_every_task_shows_its_help(monkeypatch, capsys, task):
    monkeypatch.setattr(sys, "argv", ["sparkwheels", task, "--help"])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    assert ended.value.code == 0
    assert f"Usage: sparkwheels {task} " in capsys.readouterr().out
