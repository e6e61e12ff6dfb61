"""Measuring a model in a real container, and telling a busy GPU. A script stands in for vLLM."""

import json
import re
from urllib.parse import urlsplit

import pytest

from deploy.rig import program
from serving.test_servers import python_image
from sparkwheels.deploy.containers.launch import parse_options
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.deploy.hosts.host_lists import HostList
from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving.model_recipes.resolve import resolve_model
from sparkwheels.serving.running import readiness, servers, speed
from sparkwheels.serving.running.idle import GpuBusy
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.models import trial
from sparkwheels.workflows.releases import drift
from support import free_port, sparkwheels

pytestmark = pytest.mark.slow
OPTIONS = parse_options(HostList((LOCALHOST,)), "podman", ["SECONDS_A_TOKEN=0.001"])


@pytest.fixture
def store(rig, monkeypatch):
    for name, value in (rig.env | rig.store("podman-head").env).items():
        monkeypatch.setenv(name, value)
    return rig.store("podman-head")


@pytest.fixture
def measure(rig, store, home, tmp_path, monkeypatch):
    monkeypatch.setattr(readiness, "POLL_SECONDS", 0.3)
    monkeypatch.setattr(trial, "FIRST_PORT", free_port())
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_text("1234")

    def measure(*flags):
        spec = resolve_model(Workspace(None, home), str(tmp_path), flags=flags)
        return trial.Trial(home, spec, OPTIONS).measure(python_image(rig))

    yield measure
    trial.discard_server(home)
    assert store.containers() == servers.list_servers(home) == []


def test_a_model_is_timed_in_private_and_stopped(measure, store, home, monkeypatch):
    benches, record = [], drift.record

    def bench_and_record(api):  # While a server with a key is running anyway.
        benches.append(sparkwheels("models.bench", trial.SERVER_NAME, "--clients", "3"))
        return record(api)

    monkeypatch.setattr(drift, "record", bench_and_record)
    measured = measure("--api-key", "the-owners", "--port", "8000")
    assert re.search(r"for 3 together +[\d,.]+ tokens a second", benches[0].stdout), benches[0]
    assert min(measured.speed.prefill, measured.speed.decode, measured.speed.concurrent) > 0
    assert len(measured.answers.steps) == len(drift.PROMPTS)
    url = urlsplit(servers.find_server(home, trial.SERVER_NAME).url)
    assert url.hostname == "127.0.0.1"
    assert url.port >= trial.FIRST_PORT > 8000
    assert not store("ps", "--quiet")


def test_the_rates_follow_from_the_servers_times():
    prompts = []

    def send(route, body):
        if body is None:
            return 200, json.dumps({"data": [{"id": "otter", "max_model_len": 202}]}), 0
        prompts.append(prompt := body["prompt"])
        is_long = isinstance(prompt[0], int)
        clients = 1 if is_long or isinstance(prompt, str) else len(prompt)
        usage = {"completion_tokens": body["max_tokens"] * clients}
        seconds = (0.5 if is_long else 0.1) + (body["max_tokens"] - 1) * 0.01 * clients**0.5
        return 200, json.dumps({"choices": [{"text": "well"}], "usage": usage}), seconds

    rates = speed.measure(speed.CompletionsApi(send), clients=4)
    assert rates == pytest.approx((0.1, 101 / 0.5, 100, 4 * 101 / 2.1))
    long = [tuple(prompt) for prompt in prompts if isinstance(prompt[0], int)]
    assert len(set(long)) == len(long) > 1  # The prefix cache answers none of them.


def test_nonsense_is_no_answer(measure, store):
    with pytest.raises(Failure, match="nonsense: '!!!") as caught:
        measure("--says", "!")
    assert "models.logs upgrade-trial" in caught.value.hint
    assert not store("ps", "--quiet")


def test_an_embedding_model_has_no_speed(measure):
    assert measure("--embeds").speed.decode == 0


def test_a_desktop_leaves_the_gpu_idle_and_a_training_run_does_not(store, tmp_path, monkeypatch):
    script = f'case $1 in *compute-apps=pid,used_memory,process_name) cat "{tmp_path}/apps";; esac'
    monkeypatch.setenv("PATH", program(tmp_path / "bin", "nvidia-smi", script)["PATH"])
    (tmp_path / "apps").write_text("7, 176, gnome-remote-desktop-daemon\n")
    trial.require_idle(OPTIONS)

    (tmp_path / "apps").write_text("7, 176, gnome-remote-desktop-daemon\n8, 40960, python3\n")
    with pytest.raises(GpuBusy, match=r"GPU of localhost is busy with python3 \(process 8\)$"):
        trial.require_idle(OPTIONS)
