"""A registry that fails, and a proxy that the engine would hand to every container."""

import json
import os
import shutil
import subprocess

import pytest

from gitserver import Loopback, reply
from sparkwheels import engines
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.engines import Sandbox, base_image, layers
from support import need

PROXY = "http://me:s3cret@127.0.0.1:9"


class BusyRegistry(Loopback):
    pulls = 0

    def answer(self, request):
        if request.path == "/v2/":
            return reply(request, 200)
        self.pulls += 1
        error = {"code": "TOOMANYREQUESTS", "message": "You have reached your pull rate limit."}
        body = json.dumps({"errors": [error]}).encode()
        return reply(request, 429, body, {"Content-Type": "application/json"})


@pytest.fixture
def busy_registry(monkeypatch):
    monkeypatch.setattr(base_image, "PULL_PAUSES_SECONDS", (0, 0))
    with BusyRegistry() as registry:
        registry.image = f"{registry.root_url.removeprefix('http://')}/library/system:1"
        yield registry


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_profile_that_names_ubuntu_gets_no_other(engine, home, busy_registry, monkeypatch, capfd):
    monkeypatch.setattr(base_image, "UBUNTU", busy_registry.image)
    with pytest.raises(base_image.PullFailed, match="rate limit"):
        engines.builder(home, "auto", parse_cpu(), busy_registry.image)
    assert busy_registry.pulls >= 3
    said = capfd.readouterr().err
    assert (said.count("Pulling"), said.count("trying again")) == (1, 2)


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_the_default_base_is_bootstrapped_if_it_cannot_be_pulled(
    engine, home, busy_registry, monkeypatch, capfd
):
    need(shutil.which("mmdebstrap"), "mmdebstrap")
    monkeypatch.setattr(base_image, "DEFAULT", busy_registry.image)
    monkeypatch.setattr(base_image, "DEBIAN_SUITE", suite := f"test-{os.getpid()}")
    (home.cache / f"{suite}-{parse_cpu()}.tar").write_bytes(bytes(1024))  # As mmdebstrap left it.
    place = (home, "docker", parse_cpu(), busy_registry.image)
    tag = base_image.obtain(*place, offline=False)
    try:
        assert tag == base_image.bootstrapped_tag(parse_cpu())
        said = capfd.readouterr().err
        assert "cannot be pulled" in said and "bootstrapping" in said
        assert base_image.obtain(*place, offline=False) == tag
        assert capfd.readouterr().err == ""
    finally:
        engine.client.remove_image(tag)


@pytest.fixture
def behind_a_proxy(tmp_path, monkeypatch):
    config = {"proxies": {"default": {"httpProxy": PROXY, "noProxy": "lan.example"}}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("http_proxy", PROXY)
    monkeypatch.setenv("no_proxy", "lan.example")


@pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
def test_a_proxy_is_not_asked_for_loopback_nor_kept_in_an_image(
    engine, behind_a_proxy, home, tmp_path
):
    class Index(Loopback):
        def answer(self, request):
            reply(request, 200, b"reached")

    with Index() as index:
        code = (
            "import os, urllib.request; assert os.environ['http_proxy'].endswith(':9');"
            f"print(urllib.request.urlopen('{index.root_url}').read().decode())"
        )
        sandbox = Sandbox(engine, tmp_path / "root", tmp_path / "log", network=True)
        assert sandbox.run("", "python3", "-c", code) == "reached"
        layer = layers.Layer("Trying the proxy", ["python3", "-B", "-c", code])
        tag = layers.add_layer(home, engine.name, parse_cpu(), engine.image, layer)
    try:
        for words in (["image", "inspect"], ["history", "--no-trunc"]):
            assert "s3cret" not in subprocess.check_output([engine.name, *words, tag], text=True)
        look = ["run", "--rm", "--network=none", tag, "cat", layers.PROXY_SCRIPT]
        assert b"s3cret" not in subprocess.run([engine.name, *look], capture_output=True).stdout
    finally:
        subprocess.run([engine.name, "rmi", tag], capture_output=True)
