"""What each node's container is given to read."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from deploy.described import GB, spark
from serving.hub import COMMIT, MODEL, WEIGHTS
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving.downloads.distribute import distribute, mounts_on
from sparkwheels.serving.model_recipes.resolve import resolve_model
from sparkwheels.util.errors import BadInput

CACHE = "/root/.cache/huggingface/hub"
OTTER = f"{CACHE}/models--acme--otter"


@pytest.fixture
def nodes(tmp_path, monkeypatch):
    """This machine, and another whose commands also run here, with a cache of its own."""
    (tmp_path / "ssh").write_text('for last; do :; done; exec sh -c "$last"')
    monkeypatch.setenv("SPARKWHEELS_SSH", f"sh {tmp_path}/ssh")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "head"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)

    def cache(name):
        home = tmp_path / name
        return {"home": str(home), "hub": f"{home}/hub", "free": GB, "unfinished": []}

    return [spark(host=LOCALHOST, models=cache("head")), spark(2, models=cache("worker"))]


@pytest.fixture
def bring(home, nodes, tmp_path):
    def bring(recipe, count=1):
        (tmp_path / "r.yaml").write_text(recipe)
        spec = resolve_model(Workspace(None, home), str(tmp_path / "r.yaml"))
        models = distribute(home, spec, nodes[:count])
        mounts = {node.host.name: mounts_on(node.host, spec, models) for node in nodes[:count]}
        return SimpleNamespace(models=models, mounts=mounts)

    return bring


def read(results, host, path):
    """Read a file as a container with these volumes would, following links inside it."""
    for source, inside, mode in sorted(results.mounts[host], key=lambda mount: -len(mount.target)):
        if Path(path).is_relative_to(inside):
            assert mode == "ro"
            found = source / Path(path).relative_to(inside)
            if found.is_symlink():
                return read(results, host, os.path.normpath(Path(path).parent / found.readlink()))
            return found.read_bytes()
    raise FileNotFoundError(path)


def test_every_named_repository_comes_and_no_other_is_mounted(hub, bring):
    config = {"auto_map": {"AutoConfig": "acme/code--config.Otter"}}
    hub.models[MODEL]["config.json"] = json.dumps(config).encode()
    for name in ("other", "draft", "words", "code"):
        hub.models[f"acme/{name}"] = {"config.json": b"{}", "model.safetensors": name.encode()}
    bring("model: acme/other")
    flags = "--trust-remote-code -sc.model acme/draft --tokenizer acme/words"
    results = bring(f"command: vllm serve {MODEL} {flags}")
    assert [result.model for result in results.models] == [
        MODEL,
        "acme/code",
        "acme/draft",
        "acme/words",
    ]

    def weights(name):
        path = f"{CACHE}/models--acme--{name}/snapshots/{COMMIT}/model.safetensors"
        return read(results, "localhost", path)

    assert weights("draft") == b"draft"
    for name in ("other", "words", "code"):
        with pytest.raises(FileNotFoundError):
            weights(name)


def test_a_later_download_does_not_change_what_a_server_reads(hub, bring):
    first = bring(f"model: {MODEL}")
    hub.commit = "d" * 40
    second = bring(f"model: {MODEL}")
    refs = [read(results, "localhost", f"{OTTER}/refs/main") for results in (first, second)]
    assert refs == [COMMIT.encode(), b"d" * 40]


def test_a_blob_in_the_store_that_all_models_share_is_mounted_alone(hub, bring, tmp_path):
    bring(f"model: {MODEL}")
    blob = next(tmp_path.glob("head/hub/*/snapshots/*/model.safetensors")).resolve()
    (tmp_path / "head/hub/blobs/ab").mkdir(parents=True)
    blob.rename(tmp_path / "head/hub/blobs/ab/abcd")
    blob.symlink_to("../../blobs/ab/abcd")
    results = bring(f"model: {MODEL}")
    assert read(results, "localhost", f"{OTTER}/snapshots/{COMMIT}/model.safetensors") == WEIGHTS


def test_all_nodes_serve_this_machines_edit_and_keep_their_own(hub, bring, tmp_path):
    bring(f"model: {MODEL}", 2)
    configs = {path.parts[-6]: path for path in tmp_path.glob("*/hub/*/snapshots/*/config.json")}
    for name, path in configs.items():
        path.write_text(f'"{name}"')
    results = bring(f"model: {MODEL}", 2)
    assert results.models[0].state == "complete, with your edits of config.json"
    for host in ("localhost", "spark2"):
        assert read(results, host, f"{OTTER}/snapshots/{COMMIT}/config.json") == b'"head"'
    assert [path.read_text() for path in configs.values()] == [f'"{name}"' for name in configs]


def test_a_model_in_a_volume_is_at_its_path_on_every_node(bring, tmp_path):
    (tmp_path / "models/otter").mkdir(parents=True)
    (tmp_path / "config").write_text("{}")
    (tmp_path / "models/otter/config.json").symlink_to("../../config")
    results = bring("volumes: ['./models:/data/m']\ncommand: vllm serve /data/m/otter", 2)
    for host in ("localhost", "spark2"):
        assert read(results, host, "/data/m/otter/config.json") == b"{}"


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("model.safetensors", lambda path: path.symlink_to("gone"), "links to a file that is gone"),
        ("model-1-of-3.safetensors", lambda path: path.write_text("a"), "has 1 of the 3 files"),
        ("model.safetensors", lambda path: path.write_text("version https://git-lfs.."), "cut off"),
    ],
)
def test_a_folder_that_lacks_weights_is_refused(bring, tmp_path, name, make, cause):
    (tmp_path / "otter").mkdir()
    (tmp_path / "otter/config.json").write_text("{}")
    make(tmp_path / "otter" / name)
    with pytest.raises(BadInput, match=cause):
        bring("model: ./otter")
