"""Finding and forgetting servers by their records. No node can be reached."""

import json
from types import SimpleNamespace

import pytest

from sparkwheels.serving.running import servers
from sparkwheels.serving.running.stop import stop_servers
from sparkwheels.util.errors import BadInput, Failure


@pytest.fixture(autouse=True)
def records(home, monkeypatch):
    """Write records as the first release did."""
    monkeypatch.setenv("SPARKWHEELS_SSH", "false")
    host = {"name": "spark2", "destination": "spark2", "port": None}
    (home.root / "servers").mkdir()
    for name, model in {"qwen3": "Qwen/Qwen3", "a": "acme/otter", "b": "acme/otter"}.items():
        record = dict.fromkeys(("image", "release", "url", "url_on_head"), "")
        record |= {"format": 1, "name": name, "model": model, "restarts": False}
        record["containers"] = [{"host": host, "program": "docker", "name": name}]
        servers.record_path(home, name).write_text(json.dumps(record))


@pytest.mark.parametrize("wanted", ["qwen3", " Qwen3 ", "qwen/qwen3", "recipes/Qwen3.YAML"])
def test_a_server_is_found_by_its_name_model_or_recipe(home, wanted):
    assert servers.find_server(home, wanted).name == "qwen3"


@pytest.mark.parametrize("wanted", ["qwen3.6-35b-a3b-nvfp4", "other/qwen3", "acme/otter", "*"])
def test_nothing_is_guessed(home, wanted):
    with pytest.raises(BadInput):
        stop_servers(home, wanted, force=True)
    assert len(servers.list_servers(home)) == 3


def test_only_force_forgets_a_server_that_may_still_run(home):
    servers.record_path(home, "a").write_text('{"format": 3}')
    assert [server.name for server in servers.list_servers(home)] == ["b", "qwen3"]
    with pytest.raises(Failure, match=r"b may still run: spark2 .*\n.*\n.*a\.json is .*damaged"):
        stop_servers(home, "all")
    assert stop_servers(home, "a", force=True) == {"a": False}
    assert stop_servers(home, "all", force=True) == {"b": False, "qwen3": False}
    assert servers.list_servers(home) == servers.damaged_records(home) == []


def test_one_that_was_forgotten_by_force_comes_back_beside_its_namesake(home, monkeypatch):
    forgotten = servers.find_server(home, "a").model_copy(update={"start_id": "1234"})
    state = SimpleNamespace(labels=servers.server_labels(home, forgotten))
    monkeypatch.setattr(servers, "list_containers", lambda *_: [state, state])
    servers.restore_records(home, [(forgotten.containers[0].host, "docker")])
    assert sorted(each.name for each in servers.list_servers(home)) == ["a", "a-1234", "b", "qwen3"]
