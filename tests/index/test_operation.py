"""Starting, stopping and securing this host's server."""

import configparser
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tomllib

import pytest
import requests

from index.index_support import CPU, PYTHON, UPSTREAM, Host, eventually, get, make_wheel, publish
from sparkwheels.cli.views import index as reports
from sparkwheels.core.home import Home
from sparkwheels.index import Index, connect, daemon, options, serving_hint
from sparkwheels.index.address import Address
from sparkwheels.index.options import Options
from sparkwheels.util.errors import BadInput, Unreachable
from support import need, sparkwheels

FLAGS = {"host": "127.0.0.1", "port": "0", "upstream": "off", "private": False, "max_gb": "16"}
FLAGS |= dict.fromkeys(("tls_cert", "tls_key", "url"), "")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_up_status_down(home, stops):
    started = json.loads(
        sparkwheels("index.up", "--port", 0, "--upstream", UPSTREAM, "--json").stdout
    )
    assert started["url"].startswith("http://127.0.0.1:") and started["public_url"] is None
    assert "--host 0.0.0.0" in serving_hint(home)
    assert json.loads(sparkwheels("index.status", "--json").stdout) == started
    assert daemon.up(home, Options()).pid == started["pid"]
    with connect(home, UPSTREAM) as index:
        assert index.url == started["url"]
    for secret in (home.root / "index-token", home.root / "run/index.json"):
        assert secret.stat().st_mode & 0o077 == 0
    port = daemon.running(home).options.port
    assert sparkwheels("index.down").returncode == 0
    assert not listens(port)
    assert sparkwheels("index.status").returncode == 1


def test_new_flags_restart_it_and_bad_ones_leave_it_running(home, stops):
    first = daemon.up(home, Options(port=0, upstream="off"))
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BadInput, match="in use"):
        daemon.up(home, Options(port=taken.getsockname()[1], upstream="off"))
    assert daemon.running(home).options == first.options
    private = daemon.up(home, Options(port=first.options.port, upstream="off", private=True))
    assert requests.get(f"{private.options.own_url}/").status_code == 401
    assert requests.get(f"{private.options.own_url}/health").ok
    os.kill(private.pid, signal.SIGKILL)
    eventually(lambda: not daemon.running(home))
    assert daemon.down(home) is None


def test_a_restart_keeps_restrictions_until_it_is_told_to_reset(home, stops):
    def status_without_token(server):
        return requests.get(f"{server.options.own_url}/").status_code

    first = daemon.up(home, Options(port=0, upstream="off", private=True))
    assert daemon.up(home, Options(port=0)).pid == first.pid
    second = daemon.up(home, Options(port=0, max_gb=1))
    assert second.pid != first.pid and second.upstream is None
    assert status_without_token(second) == 401
    daemon.down(home)
    assert "--private" in reports.systemd_unit(home, Options()).data["unit"]
    with connect(home, UPSTREAM) as temporary:
        assert temporary.health["private"]
    assert status_without_token(daemon.up(home, Options(port=0))) == 401
    assert sparkwheels("index.up", "--port", 0, "--upstream", "off", "--reset").returncode == 0
    assert status_without_token(daemon.running(home)) == 200


def test_a_temporary_server_dies_with_its_owner():
    script = (
        "from sparkwheels import index; from sparkwheels.core import home\n"
        "with index.connect(home.Home.find()) as i: print(i.url, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as owner:
        port = int(owner.stdout.readline().rpartition(":")[2])
        assert listens(port)
        owner.kill()
    eventually(lambda: not listens(port))


def test_a_proxy_is_not_asked_for_this_hosts_index(home, monkeypatch):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{dead.getsockname()[1]}")
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(variable, "example.org")
        with connect(home, UPSTREAM) as index:
            assert index.profiles() == []


def test_the_units_command_serves_in_the_foreground(tmp_path, monkeypatch):
    home = Home(tmp_path / "a b")
    text = reports.systemd_unit(home, Options(port=0, upstream="off")).data["unit"]
    unit = configparser.RawConfigParser()
    unit.read_string(text)
    monkeypatch.setenv(*shlex.split(unit["Service"]["Environment"])[0].split("=", 1))
    with subprocess.Popen(shlex.split(unit["Service"]["ExecStart"])) as service:
        try:
            eventually(lambda: daemon.running(home))
            assert daemon.answers(daemon.running(home), 60)
            assert "already running" in sparkwheels("index.serve", "--port", 0).stderr
        finally:
            service.terminate()
    assert service.returncode == 0
    need(shutil.which("systemd-analyze"), "systemd-analyze")
    (path := tmp_path / "sparkwheels-index.service").write_text(text)
    verdict = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert verdict.returncode == 0 and path.name not in verdict.stderr


def test_tls(home, stops, tmp_path, monkeypatch):
    need(shutil.which("openssl"), "openssl")
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=index"
    words += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(["openssl", *words.split(), "-out", cert, "-keyout", key], check=True)
    server = daemon.up(home, options.parse(**FLAGS | {"tls_cert": cert, "tls_key": key}))
    index = Index(Address(server.options.own_url, server.token))
    with pytest.raises(Unreachable, match="TLS"):
        index.profiles()
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", cert)
    index.upload("demo", wheel := make_wheel(tmp_path, "a", "1+k", payload=os.urandom(100_000)))
    with connect(home) as local:
        release = publish(local, "demo", [wheel])
    route = f"-/files/{release.wheels[0].sha256}/{wheel.name}"
    assert get(index, route, headers={"Range": "bytes=5-9"}).content == wheel.read_bytes()[5:10]
    assert get(index, "demo/simple").headers["Location"] == f"{index.url}/demo/simple/"
    host = Host(tmp_path / "host", "uv")
    host.env["SSL_CERT_FILE"] = cert
    host.install("--index-url", f"{index.url}/demo/simple/", "sparkwheels-stack")
    assert host.installed() == {"a": "1+k"}
    assert daemon.with_last_restrictions(home, Options(port=0)).tls_cert == cert


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_printed_settings_work(remote, index, name, tmp_path, installer):
    publish(index, name, [make_wheel(tmp_path, name, "1+k")])
    settings = json.loads(sparkwheels("index.client", "--profile", name, "--json").stdout)
    assert tomllib.loads(settings["uv_toml"])["index"][0]["url"] in settings[installer]
    host = Host(tmp_path / "host", installer)
    del host.env["UV_NO_CONFIG"]
    for variable, key in {"PIP_CONFIG_FILE": "pip_conf", "UV_CONFIG_FILE": "uv_toml"}.items():
        (tmp_path / key).write_text(settings[key])
        host.env[variable] = str(tmp_path / key)
    host.install("sparkwheels-stack")
    assert host.installed() == {name: "1+k"}


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_printed_recipe_works_as_pasted(remote, home, index, name, tmp_path, installer):
    tag = f"cp{PYTHON.replace('.', '')}"
    publish(index, name, [make_wheel(tmp_path, name, "1+k", tag=f"{tag}-{tag}-linux_{CPU}")])
    recipe = reports.client_settings(home, name, None).data[f"{installer}_recipe"]
    script = "\n".join([*recipe, f"python -c 'import {name}; print({name}.__file__)'"])
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    env = {"HOME": str(tmp_path), "PATH": path, "PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1"}
    done = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith(f"{tmp_path}/spark-venv/")


@pytest.mark.parametrize(
    "flag",
    [
        {"port": "http"},
        {"port": "70000"},
        {"host": ""},
        {"max_gb": "0"},
        {"max_gb": "nan"},
        {"upstream": "mirror"},
        {"upstream": "https://me:secret@mirror.example/simple/"},
        {"tls_cert": "missing.pem"},
        {"tls_key": __file__},
        {"url": "ftp://head"},
    ],
)
def test_bad_flags_are_refused(flag):
    with pytest.raises(BadInput) as caught:
        options.parse(**FLAGS | flag)
    assert "secret" not in str(caught.value)
