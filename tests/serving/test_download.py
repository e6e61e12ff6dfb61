import hashlib
import json
import shutil
import subprocess
import sys

import huggingface_hub
import pytest

from deploy.described import spark
from deploy.rig import wait_until
from serving.hub import COMMIT, MODEL, WEIGHTS, open_hub
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.deploy.shipping.copy_files import copy_files
from sparkwheels.serving.downloads import download
from sparkwheels.util.errors import Failure, Unreachable
from support import sparkwheels

BLOB = f"blobs/{hashlib.sha256(WEIGHTS).hexdigest()}"
HALF = len(WEIGHTS) // 2


@pytest.fixture
def hub(monkeypatch):
    with open_hub() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        yield server


@pytest.fixture
def fetch(hub, tmp_path):
    return lambda: download.download_model(MODEL, "main", tmp_path / "hub")


def cached_weights(cache):
    """As vLLM would find them."""
    folder = huggingface_hub.snapshot_download(MODEL, cache_dir=cache, local_files_only=True)
    with open(f"{folder}/model.safetensors", "rb") as file:
        return file.read()


def test_a_model_is_fetched_once_without_its_other_formats(hub, fetch, tmp_path):
    files, _ = fetch()
    assert cached_weights(tmp_path / "hub") == WEIGHTS
    assert (files.root / f"snapshots/{COMMIT}/notes/README.md").read_text() == "An otter."
    assert fetch()[1] == 0
    assert sorted(hub.downloads) == [
        (name, 0) for name in ("config.json", "model.safetensors", "notes/README.md")
    ]


@pytest.mark.parametrize(
    ("name", "content", "starts"),
    [
        (BLOB + ".incomplete", WEIGHTS[:HALF], [HALF]),
        (BLOB + ".incomplete", bytes(HALF), [HALF, 0]),
        (BLOB, bytes(len(WEIGHTS)), [0]),
        (f"snapshots/{COMMIT}/model.safetensors", WEIGHTS, []),
    ],
    ids=["half there", "a wrong half", "damaged", "copied without links"],
)
def test_only_what_is_missing_or_damaged_is_fetched(hub, fetch, tmp_path, name, content, starts):
    root = fetch()[0].root
    (root / BLOB).unlink()
    (root / name).unlink(missing_ok=True)
    (root / name).write_bytes(content)
    hub.downloads.clear()
    fetch()
    assert [start for _, start in hub.downloads] == starts
    assert cached_weights(tmp_path / "hub") == WEIGHTS


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_garbled_file_never_becomes_part_of_a_snapshot(hub, fetch, tmp_path, name):
    hub.garbled = name
    with pytest.raises(Failure, match=f"{name}: it arrived damaged"):
        fetch()
    assert not list(tmp_path.glob("hub/*/snapshots"))


def test_without_the_hub_only_a_whole_copy_will_do(fetch, monkeypatch):
    files, _ = fetch()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert fetch() == (files, 0)
    (files.root / BLOB).unlink()
    with pytest.raises(Unreachable, match="the Hub did not answer"):
        fetch()


@pytest.mark.parametrize(
    ("arrived", "sent"),
    [(WEIGHTS[:HALF], HALF), (bytes(HALF), len(WEIGHTS))],
    ids=["half", "wrong"],
)
def test_a_copy_goes_on_where_it_stopped(fetch, tmp_path, arrived, sent):
    files, _ = fetch()
    root = tmp_path / "theirs" / files.root.name
    shutil.copytree(files.root / "blobs", root / "blobs")
    (root / BLOB).unlink()
    (root / f"{BLOB}.incomplete").write_bytes(arrived)
    node, record = spark(host=LOCALHOST), str(tmp_path / "record")
    assert [copy_files(node, files, str(root), record) for _ in "ab"] == [sent, 0]
    assert cached_weights(tmp_path / "theirs") == WEIGHTS


def test_a_full_disk_is_found_before_anything_is_fetched(hub, fetch, monkeypatch):
    monkeypatch.setattr(download, "free_bytes", lambda _: 1000)
    with pytest.raises(Failure, match=r"needs 3\.0 MB more"):
        fetch()
    assert not hub.downloads


@pytest.mark.network
@pytest.mark.slow
def test_a_real_model_is_interrupted_resumed_and_copied(rig, tmp_path, monkeypatch):
    host, model = rig.host("podman"), "HuggingFaceTB/SmolLM2-135M-Instruct"
    monkeypatch.setenv("HF_HOME", str(tmp_path / "models"))
    with subprocess.Popen([sys.executable, "-m", "sparkwheels", "models.download", model]) as first:

        def has_begun():
            partials = tmp_path.glob("models/hub/*/blobs/" + "?" * 64 + ".incomplete")
            return any(path.stat().st_size > 10**7 for path in partials)

        wait_until(has_begun, "the weights")
        first.kill()
    env = {"SPARKWHEELS_SSH": rig.env["SPARKWHEELS_SSH"]}
    done = sparkwheels("models.download", model, "--hosts", host, "--json", env=env)
    [report] = json.loads(done.stdout)["models"]
    assert 0 < report["bytes_downloaded"] < report["size"] - 10**7
    assert report["hosts"] == [{"host": host, "bytes_sent": report["size"]}]
    theirs = rig.root / f"{host}-home/.cache/huggingface/hub"
    weights = huggingface_hub.hf_hub_download(
        model, "model.safetensors", cache_dir=theirs, local_files_only=True
    )
    expected = huggingface_hub.get_hf_file_metadata(
        huggingface_hub.hf_hub_url(model, "model.safetensors")
    )
    with open(weights, "rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == expected.etag
