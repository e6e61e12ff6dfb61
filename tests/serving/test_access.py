"""Who can reach a server, and where its secrets show. tests/upstream has the real vLLM's app."""

import asyncio
import json

import pytest

from sparkwheels.cli.cluster import host_list
from sparkwheels.cli.views.servers import planned_commands
from sparkwheels.deploy.containers.launch import parse_options
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.deploy.hosts.host_lists import HostList
from sparkwheels.profile.workspace import Workspace
from sparkwheels.scripts.key_guard import KeyGuard
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.running.flags import ServeFlags
from sparkwheels.serving.running.foreground import run_command
from sparkwheels.serving.running.keys import find_key
from sparkwheels.serving.running.request import make_request
from sparkwheels.util.errors import BadInput

RECIPE = "defaults: {host: 0.0.0.0}\ncommand: vllm serve acme/otter --host {host}\n"


@pytest.fixture
def ask(home, tmp_path, monkeypatch):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)

    def ask(words="", recipe=RECIPE, dotenv={}, **flags):  # noqa: B006
        (path := tmp_path / "otter.yaml").write_text(recipe)
        listed, workspace = HostList((LOCALHOST,), env=dotenv), Workspace(None, home)
        return make_request(workspace, str(path), words.split(), listed, ServeFlags(**flags))

    return ask


@pytest.mark.parametrize(
    ("words", "flags", "host", "has_key"),
    [
        ("", {}, "127.0.0.1", False),
        ("", {"no_key": True}, "127.0.0.1", False),
        ("--host ::1", {}, "::1", False),
        ("--api-key mine", {}, "127.0.0.1", True),
        ("", {"expose": True}, "0.0.0.0", True),
        ("", {"recipe": RECIPE.replace("0.0.0.0", "localhost"), "expose": True}, "0.0.0.0", True),
        ("", {"set": ("host=192.0.2.1",)}, "192.0.2.1", True),
        ("--hos=0.0.0.0", {}, "0.0.0.0", True),
        ("--host= --api-key=", {}, "0.0.0.0", True),
        ("", {"expose": True, "no_key": True}, "0.0.0.0", False),
    ],
)
def test_only_the_user_opens_the_api_and_then_behind_a_key(ask, home, words, flags, host, has_key):
    command = ask(words, **flags).command(home)
    assert vllm_flags.value_of(command.words, "--host") == host
    assert bool(command.keys) == vllm_flags.has_flag(command.words, "--middleware") == has_key


def test_a_key_that_we_make_is_private_lasts_and_can_be_shown(ask, home):
    [key] = ask(expose=True).command(home).keys
    assert ask(expose=True).command(home).keys == (key,) == (find_key(home, "otter"),)
    assert ask(expose=True, name="seal").command(home).keys != (key,)
    holders = [path for path in home.root.rglob("*") if path.is_file() and key in path.read_text()]
    assert [path.stat().st_mode & 0o777 for path in holders] == [0o600]


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ("--api_key hush --max-model-len 9", {}),
        ("--api-ke=hush other-hush", {}),
        ("", {"env": ("VLLM_API_KEY=hush",)}),
        ("", {"dotenv": {"VLLM_API_KEY": "hush"}}),
    ],
)
def test_the_users_key_is_used_and_no_secret_is_printed(ask, home, words, flags):
    env = (*flags.get("env", ()), "https_proxy=http://me:hush@proxy:3128", "MY_TOKEN=hush")
    request = ask(f"{words} --hf-token hush", **flags | {"env": env, "expose": True})
    command = request.command(home)
    printed = planned_commands(request, command)
    assert command.keys[0] == "hush"
    assert "hush" not in json.dumps([command.words, printed.data, printed.text])


def test_a_key_in_a_recipe_is_only_among_the_secrets(ask, home):
    command = ask(recipe=RECIPE + "env: {VLLM_API_KEY: hush}").command(home)
    assert command.secrets == {"VLLM_API_KEY": "hush"}
    assert "hush" not in command.env.values()  # The container that compiles kernels gets these.


@pytest.mark.parametrize(
    ("words", "flags", "cause"),
    [
        ("--api-key mine", {"expose": True, "no_key": True}, "so was a key"),
        ("--host 127.0.0.1", {"expose": True}, "but the host is"),
        ("--api-key clé", {}, "HTTP header"),
        ("--grpc", {"expose": True}, "with --grpc, a key cannot"),
        ("", {"expose": True, "env": ("VLLM_USE_RUST_FRONTEND=1",)}, "a key cannot"),
        ("", {"name": "All"}, "every server"),
        ("--config /in/the/image.yaml", {}, "memory limit is not known"),
    ],
)
def test_what_is_refused(ask, home, words, flags, cause):
    with pytest.raises(BadInput, match=cause):
        ask(words, **flags).command(home)


@pytest.mark.parametrize(
    ("config", "words", "share"),
    [
        ("max-model-len: 9", "", "0.8"),
        ("\ufeffgpu_memory_utilization: 0.3\r", "", "0.3"),
        ("gpu-memory-utilization: 0.3", "--gpu-memory-utilization 0.5", "0.5"),
    ],
)
def test_a_config_file_keeps_a_limit_and_opens_nothing(ask, home, tmp_path, config, words, share):
    (tmp_path / "c.yaml").write_text(f"{config}\nhost: 0.0.0.0\nport: 8123\napi-key: hush\n")
    command = ask(f"--config /etc/c.yaml {words}", volume=(f"{tmp_path}:/etc",)).command(home)
    assert vllm_flags.value_of(command.words, vllm_flags.MEMORY_SHARE) == share
    assert (command.host, command.port, command.keys) == ("127.0.0.1", 8123, ("hush",))


def test_a_token_reaches_a_server_only_when_the_user_passes_it(ask):
    assert not ask(dotenv={"HF_TOKEN": "hush"}).options.secrets
    assert ask(env=("HF_TOKEN=hush",)).options.env == {"HF_TOKEN": "hush"}


@pytest.mark.parametrize(
    ("scope", "headers", "is_admitted"),
    [
        ({"path": "/health"}, {}, True),
        ({"path": "/api/health", "root_path": "/api"}, {}, True),
        ({"path": "/health/../invocations"}, {}, False),
        ({}, {}, False),
        ({}, {b"authorization": b"Bearer "}, False),
        ({}, {b"authorization": b"Bearer on\xe9"}, False),
        ({}, {b"authorization": b"bearer two"}, True),
        ({"type": "websocket"}, {}, False),
        ({"method": "OPTIONS"}, {}, False),
        ({"method": "OPTIONS"}, {b"origin": b"x", b"access-control-request-method": b"POST"}, True),
    ],
)
def test_the_guard(monkeypatch, scope, headers, is_admitted):
    monkeypatch.setenv("SPARKWHEELS_API_KEYS", "one\ntwo")
    admitted, refusals = asyncio.Queue(), asyncio.Queue()
    scope = {"type": "http", "path": "/invocations", "headers": [*headers.items()]} | scope
    asyncio.run(KeyGuard(lambda *call: admitted.put(call))(scope, None, refusals.put))
    assert (not admitted.empty(), refusals.empty()) == (is_admitted, is_admitted)


@pytest.mark.parametrize(
    "words",
    [
        ["bash", "-c", "cd /tmp && vllm serve acme/otter"],
        ["env", "A=1", "vllm", "serve", "acme/otter"],
        ["python3", "-m", "vllm.entrypoints.openai.api_server", "--model", "acme/otter"],
    ],
)
def test_a_server_that_cannot_be_closed_runs_only_when_the_user_opens_it(home, words):
    options = parse_options(host_list(""), "auto", (), (), "")
    with pytest.raises(BadInput, match="cannot be kept to loopback"):
        run_command(home, words, options, expose=False, no_key=False)
    assert run_command(home, words, options, expose=True, no_key=True) is None
