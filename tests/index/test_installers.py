"""Real pip, uv and twine against a real server."""

import os
import shlex
import subprocess
import sys

import pytest

from index.index_support import Host, client_of, get, listed, make_wheel, post, publish
from sparkindex.instructions import pip_line, simple_url, uv_line
from sparkindex.store import Store
from sparkwheels.index import daemon, find_release
from sparkwheels.util.files import sha256
from support import sparkwheels

pytestmark = pytest.mark.slow
STACK = "sparkwheels-stack"


@pytest.fixture(params=["pip", "uv"])
def host(request, tmp_path):
    return Host(tmp_path / "host", request.param)


@pytest.fixture
def public(server, name):
    """A stand-in for the public index: a profile of the shared server."""
    return f"{server.options.own_url}/{name}/simple/"


def test_a_host_follows_a_to_b_and_back(home, server, name, public, host, tmp_path):
    ours, other = f"{name}ours", f"{name}other"
    dependencies = [make_wheel(tmp_path, other, version) for version in ("1", "2")]
    for path in (*dependencies, make_wheel(tmp_path, other, "3"), make_wheel(tmp_path, ours, "99")):
        assert post(server, name, path).ok
    with daemon.temporary(home, public) as own:
        index = client_of(own)

        def upgrade():
            host.install("-U", "--index-url", f"{index.url}/demo/simple/", STACK)
            return host.installed()

        # B's key sorts below A's, as half of all keys do.
        publish(index, "demo", [make_wheel(tmp_path, ours, "1+sm121a.fff")], dependencies[:1])
        assert upgrade() == {ours: "1+sm121a.fff", other: "1"}
        b = publish(index, "demo", [make_wheel(tmp_path, ours, "1+sm121a.aaa")], dependencies[1:])
        assert upgrade() == {ours: "1+sm121a.aaa", other: "2"}
        index.rollback("demo", b.cpu)
        assert upgrade() == {ours: "1+sm121a.fff", other: "1"}


def test_the_printed_line_brings_a_host_from_another_profile(index, name, host, tmp_path):
    """The other profile's release is later, and has its own build of what this one locks."""
    public = make_wheel(tmp_path, f"{name}lib", "1")
    first = publish(index, name, [make_wheel(tmp_path, name, "1+k.a")], [public])
    index.mirror(first, {public: sha256(public)})
    later = [make_wheel(tmp_path, name, "1+k.b"), make_wheel(tmp_path, f"{name}lib", "1+k.c")]
    publish(index, f"{name}z", later)

    def follow(profile):
        line = {"pip": pip_line, "uv": uv_line}[host.installer](simple_url(index.url, profile))
        host.install(*shlex.split(line.partition(" install ")[2]))
        return host.installed()

    assert follow(f"{name}z") == {name: "1+k.b", f"{name}lib": "1+k.c"}
    assert follow(name) == {name: "1+k.a", f"{name}lib": "1"}


def test_a_mirrored_release_installs_by_hash_with_no_upstream(
    home, server, name, public, host, tmp_path
):
    dependency = make_wheel(tmp_path, name, "1")
    assert post(server, name, dependency).ok
    with daemon.temporary(home, upstream=None) as own:
        index = client_of(own)
        release = publish(index, "demo", [make_wheel(tmp_path, "a", "1+k")], [dependency])
        assert get(index, f"demo/simple/{name}/").status_code == 404
        flags = ["--profile", "demo", "--upstream", public, "--python", "3.12,3.13"]
        done = sparkwheels("index.mirror", *flags)
        assert done.returncode == 0, done.stderr
        publish(index, "demo", [make_wheel(tmp_path, "a", "2+k")], [dependency])
        assert list(listed(index, "demo", name)) == [dependency.name]
        requirements = f"{index.url}/demo/releases/{release.id}/requirements.txt"
        url = index.release_url(find_release(home, "demo", release.cpu, release.id))
        host.install("--index-url", url, "--require-hashes", "-r", requirements)
    assert host.installed() == {"a": "1+k", name: "1"}


def test_installers_heed_requires_python_and_yanks(server, index, name, public, host, tmp_path):
    wheels = [make_wheel(tmp_path, name, version) for version in ("1", "2")]
    for path in (*wheels, make_wheel(tmp_path, name, "3", "Requires-Python: >=4")):
        assert post(server, name, path).ok
    index.yank(name, wheels[1].name, "it is slow", undo=False)
    host.install("--index-url", public, name)
    assert host.installed() == {name: "1"}
    assert "it is slow" in host.install("--index-url", public, f"{name}==2").stderr
    assert host.installed() == {name: "2"}


def test_installers_resolve_from_metadata_alone(shared_home, server, name, public, host, tmp_path):
    """PEP 658: a wheel that loses in resolution is never fetched, so it need not be there."""
    loser = make_wheel(tmp_path, name, "2", f"Requires-Dist: {name}x==5")
    for path in (make_wheel(tmp_path, name, "1"), loser, make_wheel(tmp_path, f"{name}x", "1")):
        assert post(server, name, path).ok
    Store(shared_home.index).blob_path(sha256(loser)).unlink()
    host.install("--index-url", public, name)
    assert host.installed() == {name: "1"}


def test_a_private_index_takes_the_netrc_that_the_client_writes(home, host, tmp_path):
    with daemon.temporary(home, None, private=True) as own:
        index = client_of(own)
        release = publish(index, "demo", [make_wheel(tmp_path, "a", "1+k")])
        line = ["--index-url", index.release_url(release), STACK]
        assert host.install(*line, check=False).returncode
        assert own.token not in index.read_credentials()
        (host.directory / ".netrc").write_text(index.read_credentials())
        host.install(*line)
    assert host.installed() == {"a": "1+k"}


def test_stock_twine_is_listed_at_once_and_told_why_not(server, index, name, tmp_path):
    def twine(*paths, route=""):
        argv = [sys.executable, "-m", "twine", "upload", "-u", "__token__", "-p", server.token]
        argv += ["--repository-url", f"{index.url}/{name}/{route}", *paths]
        env = os.environ | {"COLUMNS": "500"}
        return subprocess.run(argv, capture_output=True, text=True, env=env)

    wheel = make_wheel(tmp_path, name, "1.0+local.1")
    assert twine(wheel, wheel).returncode == 0
    assert list(listed(index, name, name)) == [wheel.name]
    other = twine(make_wheel(tmp_path / "other", name, "1.0+local.1", payload=b"other"))
    assert other.returncode and "with other content" in other.stdout
    large = make_wheel(tmp_path, name, "2", payload=os.urandom(20 << 20))
    misdirected = twine(large, route="simple/")
    assert f"use --repository-url {index.url}/{name}/" in misdirected.stdout
