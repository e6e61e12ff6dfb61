"""Servers on real engines and real SSH. A script stands in for vLLM."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from deploy.rig import program, shell_layer, tar_of, unique, wait_until
from index.index_support import UPSTREAM, client_of, make_wheel, publish
from serving.hub import MODEL, WEIGHTS, open_hub
from sparkwheels.image import naming
from sparkwheels.index import daemon
from sparkwheels.serving.running.servers import API_CLIENT
from sparkwheels.util.script_call import ScriptCall, loader
from support import free_port, need, sparkwheels

pytestmark = pytest.mark.slow
PYTHON = Path("/usr/bin/python3")
RECIPE = f"""\
recipe_version: "1"
mods: [mods/template]
defaults: {{tensor_parallel: 2, port: 8000}}
command: vllm serve {MODEL} -tp {{tensor_parallel}} --port {{port}} --chat-template ours.jinja
"""


@cache
def python_layer():
    """The system's Python and `patch`, with the libraries that they load, and the stand-in."""
    need(PYTHON.exists() and shutil.which("patch"), "the system's python3, and patch")
    stdlib = Path("/usr/lib", PYTHON.resolve().name)
    programs = [PYTHON, Path(shutil.which("patch"))]
    extensions = list(stdlib.glob("lib-dynload/_[sh][sa][ls]*.so"))  # _ssl and _hashlib.
    listing = subprocess.check_output(["ldd", *programs, *extensions], text=True)
    libraries = map(Path, re.findall(r"(/\S+) \(0x", listing))
    folders = ("collections", "email", "encodings", "html", "http", "importlib", "json", "re")
    modules = [path for name in (".", "urllib", *folders) for path in stdlib.glob(f"{name}/*.py")]
    paths = [*programs, *extensions, *libraries, *modules]
    files = {str(path).lstrip("/"): path.read_bytes() for path in paths if path.exists()}
    stand_in = Path(__file__).with_name("stand_in_vllm.py").read_bytes()
    links = {f"bin/{path.name}": str(path) for path in programs}
    return tar_of(
        {**files, **links, "bin/vllm": stand_in, "bin/cp": "busybox", "bin/env": "busybox"}
    )


class Owner:
    """Someone with a repository of recipes, an image on this machine, and a Hub in reach."""

    def __init__(self, rig, hub, root):
        self.root, self.store, self.tag = root, rig.store("podman-head"), python_image(rig)
        self.env = rig.env | self.store.env | {"HF_ENDPOINT": hub.url}
        self.write("recipes/otter.yaml", RECIPE)
        self.write("mods/template/run.sh", "#!/bin/sh\r\ncp a.jinja $WORKSPACE_DIR/ours.jinja\r\n")
        self.write("mods/template/a.jinja", "from the mod")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text, newline="")

    def run(self, *words):
        return sparkwheels(*words, cwd=self.root, env=self.env)

    def serve(self, model, *words):
        return self.run("models.serve", model, "--tag", self.tag, *words)

    def servers(self):
        listed = json.loads(self.run("models.status", "--json").stdout)["servers"]
        return {server["name"]: server for server in listed}


@cache
def python_image(rig):
    rig.store("podman-head").add([tag := unique("serve")], [shell_layer(), python_layer()])
    return tag


@pytest.fixture
def owner(rig, tmp_path):
    with open_hub() as hub:
        yield Owner(rig, hub, tmp_path / "work")


def ask_from(pid, url, key=""):
    """Return the status of a GET, sent from the network namespace of that process."""
    call = ScriptCall(API_CLIENT, "request", {"url": url, "key": key, "seconds": 30})
    return call.run(["nsenter", "--net", "--target", str(pid), *loader(sys.executable)])[0]


def test_two_nodes_from_start_to_a_killed_node_and_stop(rig, owner):
    hosts = rig.pair()
    head, worker = map(rig.store, hosts)
    done = owner.serve("otter", "--hosts", ",".join(hosts), "--expose")
    assert done.returncode == 0, done.stderr
    assert f"{MODEL} is serving at http://podman-left:8000/v1" in done.stdout
    assert owner.servers()["otter"]["state"] == "serving"
    log = owner.run("models.logs", "otter").stdout
    assert (
        f"podman-right | loaded {len(WEIGHTS)} bytes\npodman-right | template from the mod" in log
    )
    assert "podman-left  | joined by 192.0.2.2" in log and "generated a token" in log

    key = owner.run("models.key", "otter").stdout.strip()
    asked = [("/invocations", ""), ("/invocations", key), ("/health", "")]
    neighbour = rig.cabled_namespaces[1]
    answers = [ask_from(neighbour, f"http://192.0.2.1:8000{route}", key) for route, key in asked]
    assert answers == [401, 200, 200]
    [container] = json.loads(head("inspect", "sparkwheels-otter-0"))
    [call] = (text for text in container["Config"]["Env"] if text.startswith("SPARKWHEELS_CALL="))
    token = json.loads(call.partition("=")[2])[2]["token"]
    public = f"{done.stdout} {done.stderr} {log} {container['Config']['CreateCommand']}"
    assert key not in public and token not in public

    worker("kill", "sparkwheels-otter-1")
    wait_until(lambda: not head("ps", "--quiet"), "the head to stop")
    status = owner.servers()["otter"]
    assert (status["state"], status["reason"]) == (
        "stopped",
        "the server on podman-right ended with status 137 (killed), so podman-left stopped too",
    )
    assert owner.run("models.stop", "otter").returncode == 0
    assert head.containers() == worker.containers() == [] and owner.servers() == {}


def test_with_restart_both_nodes_come_back_after_one_has_died(rig, owner):
    hosts = rig.pair()
    head, worker = map(rig.store, hosts)
    done = owner.serve("otter", "--hosts", ",".join(hosts), "--restart")
    assert done.returncode == 0, done.stderr
    # An engine does not restart what it has killed itself.
    pid = worker("inspect", "--format={{.State.Pid}}", "sparkwheels-otter-1")
    os.kill(int(pid), signal.SIGKILL)
    wait_until(lambda: head("logs", "sparkwheels-otter-0").count(b"joined by") == 2, "a restart")
    status = owner.servers()["otter"]
    assert (status["state"], [node["restarts"] for node in status["nodes"]]) == ("serving", [1, 1])
    assert owner.run("models.stop", "otter").returncode == 0
    assert head.containers() == worker.containers() == []


def test_after_a_rollback_the_next_start_uses_the_promoted_release(owner, home, tmp_path):
    with daemon.temporary(home, UPSTREAM) as server:
        good, bad = (
            publish(client_of(server), "quick", [make_wheel(tmp_path, "vllm", version)])
            for version in ("1+good", "2+bad")
        )
        for name in (good.id, bad.id, "latest"):
            owner.store("tag", owner.tag, naming.tag("quick", name))
    assert owner.run("index.rollback", "--profile", "quick").returncode == 0

    words = ["models.serve", MODEL, "--no-check", "--set", f"port={free_port()}", "--json"]
    assert "add --profile quick" in owner.run(*words).stderr
    started = json.loads(owner.run(*words, "--profile", "quick").stdout)
    assert owner.run("models.stop", "otter").returncode == 0, started
    assert started["image"] == naming.tag("quick", good.id)
    planned = owner.run("image.run", "--profile", "quick", "--print", "--", "true").stdout
    assert planned.split()[-2:] == [naming.tag("quick", good.id), "true"]


def test_a_failed_start_is_explained_from_the_workers_log(rig, owner):
    hosts = rig.pair()
    done = owner.serve("otter", "--hosts", ",".join(hosts), "--", "--crash")
    assert done.returncode == 1
    assert re.search(r"did not start: .*podman-right.*\nLine \d+, from podman-right", done.stderr)
    assert not any(rig.store(host)("ps", "--quiet") for host in hosts)
    owner.run("models.stop", "all")


def test_a_directory_is_served_here_until_it_stalls_which_a_compile_does_not(owner):
    owner.write("tiny/config.json", "{}")
    owner.write("elsewhere", "1234")
    (owner.root / "tiny/model.safetensors").symlink_to(owner.root / "elsewhere")
    words = ["--timeout", "4", "--", "--port", free_port(), "--compiles", "8", "--hang"]
    done = owner.serve("tiny", *words)
    assert done.returncode == 1
    assert re.search(r"(?s)loaded 4 bytes.*runs nvcc\n.*compiled\n.*tiny stalled", done.stderr)
    assert owner.run("models.stop", "tiny").returncode == 0


def test_a_server_gets_its_own_model_and_leaves_no_room_for_a_second(owner):
    owner.write("cache/token", "hush")
    owner.write("cache/hub/models--acme--private/refs/main", "")
    owner.env |= {"HF_HOME": str(owner.root / "cache"), "HF_TOKEN": "hush"}
    port = free_port()
    done = owner.serve(MODEL, "--", "--port", port, "--snoop")
    assert done.returncode == 0, done.stderr
    assert "sees models--acme--otter\nhas HF_HOME HF_HUB_OFFLINE\nonly reads\n" in done.stderr
    assert f"listening on 127.0.0.1 {port}" in done.stderr

    second = owner.run("image.run", "--tag", owner.tag, "--", "vllm", "serve", MODEL, "--port", 1)
    assert re.search(r"error: it needs .* is left: otter has", second.stderr)
    assert owner.run("models.stop", MODEL).returncode == 0


def test_without_a_gpu_a_real_vllm_is_refused_before_any_download(owner, tmp_path):
    pins = {naming.PINS_LABEL: "flashinfer-python==1 vllm==1"}
    owner.store.add([tag := unique("real")], [shell_layer()], pins)
    owner.env |= program(tmp_path / "bin", "nvidia-smi", "true") | {"HF_HOME": str(tmp_path / "hf")}
    done = owner.run("models.serve", MODEL, "--tag", tag, "--", "--port", free_port())
    assert "error: localhost: vLLM needs an NVIDIA GPU" in done.stderr
    assert not (tmp_path / "hf").exists()


def test_a_mod_that_fails_stops_the_launch(owner):
    owner.write("mods/template/run.sh", "#!/bin/sh\necho no such file; exit 3")
    done = owner.serve("otter", "--set", f"port={free_port()}")
    assert done.returncode == 1
    assert "no such file\nmod template failed with status 3" in done.stderr
    assert owner.store.containers() == []
