"""The real vLLM reads all that a command names from our mounts alone, with no network."""

import json
from pathlib import Path

from deploy.described import spark
from model_recipes.conftest import hub  # noqa: F401
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.profile.workspace import Workspace
from sparkwheels.scripts import inspect_host
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.downloads.distribute import distribute, mounts_on
from sparkwheels.serving.model_recipes.resolve import resolve_model

LOADER = Path(__file__).with_name("load_offline.py")
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "vocab_size": 8,
}
REMOTE_CONFIG = {"model_type": "otter", "auto_map": {"AutoConfig": "acme/code--otter.OtterConfig"}}
CODE = b"""
from transformers import LlamaConfig
class OtterConfig(LlamaConfig):
    model_type = "otter"
"""
TOKENIZER = {
    "added_tokens": [],
    "model": {"type": "WordLevel", "vocab": {"?": 0, "otter": 1}, "unk_token": "?"},
}
FLAGS = [
    *("--trust-remote-code", "--tokenizer", "acme/words", "--tokenizer-revision", "v2"),
    *("--enable-lora", "--lora-modules", "fishing=acme/lora", "--speculative-config"),
    '{"method": "draft_model", "model": "acme/draft", "num_speculative_tokens": 1}',
]


def encode(document):
    return json.dumps(document).encode()


def weights(value):
    header = encode({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}})
    return len(header).to_bytes(8, "little") + header + bytes([value])


def test_vllm_loads_the_verified_revision_offline(sandbox, hub, home, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    hub.models = {
        "acme/otter": {
            "config.json": encode(CONFIG | REMOTE_CONFIG),
            "model.safetensors": weights(1),
        },
        "acme/draft": {"config.json": encode(CONFIG), "model.safetensors": weights(2)},
        "acme/code": {"otter.py": CODE},
        "acme/words": {
            "tokenizer.json": encode(TOKENIZER),
            "tokenizer_config.json": encode({"tokenizer_class": "PreTrainedTokenizerFast"}),
        },
        "acme/lora": {"adapter_config.json": b'{"r": 4}', "adapter_model.safetensors": weights(3)},
    }
    spec = resolve_model(Workspace(None, home), "acme/otter", flags=FLAGS)
    nodes = [spark(host=LOCALHOST, models=inspect_host.models())]
    verified = distribute(home, spec, nodes)
    hub.commit, hub.models["acme/otter"]["model.safetensors"] = "d" * 40, weights(9)
    distribute(home, spec, nodes)  # A later download moves the cache's own `main`.

    mounts = {LOADER.name: LOADER}
    for source, inside, _ in mounts_on(LOCALHOST, spec, verified):
        mounts[inside.removeprefix("/root/.cache/")] = Path(source)
    offline = sandbox.adding(
        {"HF_HOME": sandbox.path("huggingface"), "HF_HUB_OFFLINE": "1"}, mounts
    )
    found = json.loads(offline.run("", "python", sandbox.path(LOADER.name), *spec.command[2:]))

    flags = found.pop("flags")
    assert found == {
        "served_as": "acme/otter",
        "config_class": "OtterConfig",
        "weights": {"w": [1]},
        "draft": {"w": [2]},
        "tokens": [1],
        "adapter": {"r": 4},
    }
    # We must not take one of vLLM's flags for the abbreviation of another.
    assert {flag: flags.get(vllm_flags.flag_name(flag)) for flag in flags} == flags
