"""When a server counts as ready. The stand-in for vLLM runs here, without a container."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from sparkwheels.deploy.containers.detached import Container
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.scripts import api_client
from sparkwheels.serving.running import readiness, status
from sparkwheels.serving.running.servers import Server
from sparkwheels.util.errors import Failure
from sparkwheels.util.timing import Stopwatch

STAND_IN = Path(__file__).with_name("stand_in_vllm.py")


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start the stand-in, and let its process take the place of a server's one container."""
    (tmp_path / "model.safetensors").write_text("1234")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setattr(readiness, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(status, "node_statuses", lambda _: [status.NodeStatus("here", "running")])
    monkeypatch.setattr(remote, "call", lambda *call, **given: call_here(call[2], given))
    monkeypatch.setattr(Container, "call", lambda *_: [])
    monkeypatch.setattr(Container, "read_log", lambda *_: "")

    def call_here(function, arguments):
        return getattr(api_client, function)(**arguments)

    def start(words):
        argv = [sys.executable, "-Su", STAND_IN, "serve", tmp_path, "--port", "0", *words.split()]
        process = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        port = next(line for line in process.stdout if "listening" in line).split()[-1]
        monkeypatch.setattr(Container, "open_log", lambda *_, follow: process)
        monkeypatch.setattr(Container, "stop", lambda _: process.kill())
        texts = dict.fromkeys(("name", "model", "image", "release", "url"), "otter")
        head, url = Container(LOCALHOST, "podman", "otter"), f"http://127.0.0.1:{port}"
        return Server(**texts, url_on_head=url, restarts=False, containers=(head,), has_key=False)

    with ExitStack() as stack:
        yield start


def wait(server, **options):
    return readiness.wait_until_ready(server, "", 1, Stopwatch(), **options)


@pytest.mark.parametrize(
    ("words", "route"), [("--no-logprobs", "/v1/completions"), ("--embeds", "/v1/embeddings")]
)
def test_each_kind_of_model_is_asked_in_its_own_way(start, words, route):
    answer = wait(start(words))
    assert (answer.route, answer.status) == (route, 200)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--nan", "does not work: it answers /v1/completions with 400: .*nan"),
        ("--embeds --nan", "does not work: .* holds NaN"),
        ("--errors 500", "does not work: .* 500"),
        ("--api-key unknown", "does not work: .* 401"),
        ("--breaks-after 100", "failed an ordinary request: .*illegal memory"),
        ("--errors 503", "stalled: .* 503"),  # Although it logs a new line for each poll.
    ],
)
def test_a_server_that_cannot_answer_is_stopped(start, words, cause):
    with pytest.raises(Failure, match=cause) as caught:
        wait(start(words))
    assert "It has been stopped" in caught.value.hint


def test_one_that_the_user_keeps_regardless_is_listed_as_failing(start):
    server = start("--nan")
    assert status.server_status(server).state == "failing"
    assert wait(server, must_answer=False).status == 400


def test_the_logs_milestones_divide_a_starts_time(monkeypatch):
    monkeypatch.setattr("time.monotonic", iter([0, 60, 65, 90, 93]).__next__)
    stopwatch = Stopwatch()
    for line in (
        "INFO [model_runner.py:432] Loading model from scratch...",
        "INFO [model_runner.py:473] Model loading took 1.12 GiB memory and 4.8 seconds",
        "INFO [backends.py:1] Dynamo bytecode transform time: 5 s",
        "INFO [monitor.py:21] torch.compile took 24.00 s in total",
        "INFO [monitor.py:21] [eagle_head] torch.compile took 3.00 s in total",
    ):
        readiness.time_phases(stopwatch, line)
    monkeypatch.undo()
    assert stopwatch.seconds == {"imports and set-up": 60, "weights": 5, "torch.compile": 28}
