import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest

from deploy.described import spark
from deploy.rig import wait_until
from serving.hub import COMMIT, MODEL, WEIGHTS
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.deploy.shipping.copy_files import copy_files
from sparkwheels.serving.check import model_files
from sparkwheels.serving.downloads import blobs
from sparkwheels.serving.downloads.download import download_model
from sparkwheels.serving.downloads.listing import Wanted
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.util.errors import BadInput, Failure, Unreachable
from support import sparkwheels

BLOB = f"blobs/{hashlib.sha256(WEIGHTS).hexdigest()}"
HALF = len(WEIGHTS) // 2


@pytest.fixture
def fetch(hub, tmp_path):
    return lambda **wanted: download_model(Wanted(MODEL, **wanted), tmp_path / "hub")


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def safetensors(size):
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return len(header).to_bytes(8, "little") + header + os.urandom(size)


def remove_with_blob(path):
    path.resolve().unlink()
    path.unlink()


def replace_link(path, content):
    remove_with_blob(path)
    path.write_bytes(content)


def cached_weights(cache):
    """As vLLM would find them."""
    folder = huggingface_hub.snapshot_download(MODEL, cache_dir=cache, local_files_only=True)
    with open(f"{folder}/model.safetensors", "rb") as file:
        return file.read()


def test_a_model_is_fetched_once_without_its_other_formats(hub, fetch, tmp_path):
    files = fetch()
    assert cached_weights(tmp_path / "hub") == WEIGHTS
    assert (files.root / f"snapshots/{COMMIT}/notes/README.md").read_text() == "An otter."
    assert fetch().downloaded == 0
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
    root = fetch().root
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


def test_a_file_is_not_read_past_its_listed_size(hub, fetch, tmp_path):
    hub.padded = "config.json"
    with pytest.raises(Failure, match="the server sent more than its 2 bytes"):
        fetch()
    assert not list(tmp_path.rglob("*.incomplete"))


def test_a_file_too_large_for_plain_http_is_left_to_the_hubs_client(hub, fetch, monkeypatch):
    monkeypatch.setattr(blobs, "MAX_HTTP_BYTES", 0)
    monkeypatch.delattr(blobs.Web, "download")
    hub.garbled = "model.safetensors"
    with pytest.raises(Failure, match="it arrived damaged"):
        fetch()
    hub.garbled = None
    assert cached_weights(fetch().root.parent) == WEIGHTS


def test_the_password_of_a_mirror_is_in_no_error(hub, fetch, monkeypatch):
    mirror = hub.url.replace("//", "//me:hunter2@")
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", mirror)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(Unreachable, match="the Hub did not answer") as failure:
        fetch()
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("wanted", "weights"),
    [
        ({}, ["consolidated.safetensors"]),
        ({"load_format": "fastsafetensors"}, ["model.safetensors"]),
        ({"weights": False}, []),
    ],
)
def test_only_the_form_of_weights_that_vllm_reads_is_fetched(hub, fetch, wanted, weights):
    hub.models[MODEL]["consolidated.safetensors"] = b"Mistral's form"
    fetch(**wanted)
    assert [name for name, _ in hub.downloads if name.endswith(".safetensors")] == weights


def test_the_check_gets_a_quantised_models_config_without_safetensors(hub, home):
    hub.models[MODEL] = {"config.json": b'{"quantization_config": {}}', "pytorch_model.bin": b"w"}
    folder = model_files.locate(home, ModelSource("model", MODEL, COMMIT, MODEL))
    assert [path.name for path in folder.glob("[!.]*")] == ["config.json"]


def test_a_quantisation_must_exist(hub, fetch, go_offline):
    hub.models[MODEL] = {"a-Q4_K_M.gguf": b"4", "a-IQ4_K_M.gguf": b"i", "a-Q8_0.gguf": b"8"}
    assert list(fetch(quantisation="q4_k_m").listing.files) == ["a-Q4_K_M.gguf"]
    with pytest.raises(BadInput, match="no quantisation Q4_K"):
        fetch(quantisation="Q4_K")
    go_offline()
    with pytest.raises(Unreachable, match=r"a-Q8_0\.gguf is missing"):
        fetch(quantisation="Q8_0")


SHARD = "model-0000{}-of-00003.safetensors"
FAULTS = {
    "a shard is gone": lambda folder: remove_with_blob(folder / SHARD.format(2)),
    "a link dangles": lambda folder: (folder / "tokenizer.json").resolve().unlink(),
    "a shard is cut off": lambda folder: os.truncate(folder / SHARD.format(3), 200),
    "a copy is cut off": lambda folder: replace_link(folder / SHARD.format(3), safetensors(9)[:-1]),
    "the config is cut off": lambda folder: os.truncate(folder / "config.json", 1),
}


@pytest.mark.parametrize("is_ours", [True, False], ids=["our download", "another tool's"])
@pytest.mark.parametrize("fault", FAULTS)
def test_without_the_hub_only_a_whole_copy_will_do(hub, fetch, go_offline, fault, is_ours):
    shards = {SHARD.format(number): safetensors(999) for number in (1, 2, 3)}
    hub.models[MODEL] = {"config.json": b"{}", "tokenizer.json": b"[]", **shards}
    model = fetch()
    if not is_ours:
        shutil.rmtree(model.root / ".sparkwheels-listings")
    go_offline()
    assert fetch().listing.files == model.listing.files
    FAULTS[fault](model.snapshot)
    for _ in range(2):  # A refusal must not leave a copy that passes.
        with pytest.raises(Unreachable, match="The copy in the cache is not whole"):
            fetch()


@pytest.mark.parametrize("edit", [Path.write_bytes, replace_link], ids=["in place", "replaced"])
def test_an_edit_is_kept_online_offline_and_when_the_hub_moves(hub, fetch, go_offline, edit):
    edit(fetch().snapshot / "config.json", b'{"mine": 1}')
    for change in (lambda: None, lambda: setattr(hub, "commit", "d" * 40), go_offline):
        change()
        model = fetch()
        assert (model.snapshot / "config.json").read_bytes() == b'{"mine": 1}'
        assert list(model.edited) == ["config.json"]
    assert model.snapshot.name == "d" * 40


@pytest.mark.parametrize(
    ("name", "content"), [("config.json", b'{"mine": 1,}'), ("notes/README.md", b"An ot")]
)
def test_a_broken_file_is_repaired_and_kept_beside(hub, fetch, name, content):
    path = fetch().snapshot / name
    path.write_bytes(content)
    assert fetch().edited == {}
    assert path.read_bytes() == hub.models[MODEL][name]
    assert Path(f"{path}.damaged").read_bytes() == content


def test_smaller_weights_of_the_users_are_not_deleted(hub, fetch):
    hub.models[MODEL] = {"config.json": b"{}", "pytorch_model.bin": b"in 32 bits each"}
    path = fetch().snapshot / "pytorch_model.bin"
    replace_link(path, b"in 16 bits")
    fetch()
    assert path.read_bytes() == b"in 32 bits each"
    assert Path(f"{path}.damaged").read_bytes() == b"in 16 bits"


@pytest.mark.parametrize(
    ("arrived", "sent"),
    [(WEIGHTS[:HALF], HALF), (bytes(HALF), len(WEIGHTS))],
    ids=["half", "wrong"],
)
def test_a_copy_goes_on_where_it_stopped(fetch, tmp_path, arrived, sent):
    files = fetch().originals()
    root = tmp_path / "theirs" / files.root.name
    shutil.copytree(files.root / "blobs", root / "blobs")
    (root / BLOB).unlink()
    (root / f"{BLOB}.incomplete").write_bytes(arrived)
    node, record = spark(host=LOCALHOST), str(tmp_path / "record")
    assert [copy_files(node, files, str(root), record) for _ in "ab"] == [sent, 0]
    assert cached_weights(tmp_path / "theirs") == WEIGHTS


def test_a_full_disk_is_found_before_anything_is_fetched(hub, fetch, monkeypatch):
    monkeypatch.setattr(blobs, "free_bytes", lambda _: 1000)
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
