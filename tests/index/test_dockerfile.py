"""The plain Dockerfile of a release."""

import os
import socket
import subprocess

import pytest

from index.index_support import CPU, client_of, get, make_release, make_wheel, post, publish
from sparkindex import dockerfile
from sparkindex.dockerfile import UV
from sparkindex.errors import Refused
from sparkwheels.engines import base_image, container
from sparkwheels.index import daemon, find_release
from sparkwheels.index.options import Options
from sparkwheels.profile import Profile
from sparkwheels.publish.smoke import run as smoke
from sparkwheels.publish.smoke.checks import Scope
from sparkwheels.sources import Vault, select_wheel
from support import sparkwheels
from workspace import started


def test_the_task_and_the_index_give_the_same_dockerfile(remote, index, name, tmp_path):
    old, new = (publish(index, name, [make_wheel(tmp_path, name, f"{n}+k")]) for n in "12")
    served = get(index, f"{name}/Dockerfile").text
    assert sparkwheels("image.dockerfile", "--profile", name).stdout == served
    assert new.id in served and old.id not in served
    assert get(index, f"{name}/Dockerfile?cpu={CPU}").text == served
    assert get(index, f"{name}/Dockerfile?cpu=vax").status_code == 404
    assert old.id in get(index, f"{name}/releases/{old.id}/Dockerfile").text


def test_a_private_index_takes_its_token_as_a_secret():
    manifest = make_release("demo", []).model_dump()
    assert "secret" not in dockerfile.render(manifest, "http://head:8080", private=False)
    private = dockerfile.render(manifest, "http://head:8080", private=True)
    assert "RUN --mount=type=secret,id=netrc,target=/root/.netrc uv pip install" in private


def test_the_task_names_the_index_as_other_hosts_reach_it(home, tmp_path):
    with daemon.temporary(home, None) as server:
        publish(client_of(server), "demo", [make_wheel(tmp_path, "a", "1+k")])
    done = sparkwheels("image.dockerfile", "--profile", "demo")
    assert f"ARG INDEX=http://{socket.gethostname()}:8080" in done.stdout
    assert "index.up --host 0.0.0.0" in " ".join(done.stderr.split())


def test_a_base_cannot_add_instructions():
    manifest = make_release("demo", []).model_dump() | {"base": "ubuntu\nRUN true"}
    with pytest.raises(Refused, match="base image"):
        dockerfile.render(manifest, "http://head:8080", private=False)


@pytest.mark.slow
@pytest.mark.network
def test_stock_docker_builds_it_and_smoke_passes(
    workspace, home, stops, tmp_path, tmp_path_factory
):
    builder = started("docker", home, tmp_path_factory)
    base = base_image.obtain(home, "docker", CPU, base_image.DEFAULT, offline=False)
    workspace.run("wheels.all")
    assert sparkwheels("index.mirror", "--profile", "demo").returncode == 0
    server = daemon.up(home, Options(port=0, upstream="off"))
    vault, url = Vault(home), server.options.own_url
    assert post(server, "demo", vault.file(select_wheel(vault.pin_package(UV), CPU, "3.13"))).ok
    tag = f"localhost/sparkwheels-test/dockerfile:{os.urandom(4).hex()}"
    flags = ["--network=host", f"--build-arg=BASE={base}", f"--tag={tag}"]
    subprocess.run(["docker", "build", *flags, f"{url}/demo/Dockerfile"], check=True)
    try:
        engine = container.ContainerEngine("docker", CPU, lambda: tag)
        engine.toolchain = builder.toolchain
        release, profile = find_release(home, "demo", CPU), Profile.model_construct()
        outcomes = smoke.in_image(profile, home, engine, release, Scope(), "", tmp_path / "jit")
        assert [outcome.passed for outcome in outcomes] == [True, True]
    finally:
        subprocess.run(["docker", "rmi", tag], capture_output=True)
