"""The index as a build cache, and the ways to reach it."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from index.index_support import CPU, UPSTREAM, listed, make_wheel, put
from sparkindex.store import Store
from sparkwheels.index import (
    DamagedFile,
    Index,
    NameTaken,
    connect,
    install_line,
    prune,
    serving_hint,
)
from sparkwheels.index.address import Address, parse
from sparkwheels.util.errors import BadInput, Failure, Unreachable
from sparkwheels.util.files import sha256


def test_the_first_upload_wins(index, name, tmp_path):
    wheel = make_wheel(tmp_path, name, "1+sm121a.abc")
    index.upload(name, wheel)
    index.upload(name, wheel)
    with pytest.raises(NameTaken):
        index.upload(name, make_wheel(tmp_path / "b", name, "1+sm121a.abc", payload=b"b"))
    assert index.find(name, "abc", CPU).sha256 == sha256(wheel)
    assert not listed(index, name, name)


def test_an_upload_imports_nothing_from_the_workspace(index, name, tmp_path, monkeypatch):
    (tmp_path / "random.py").write_text("raise SystemExit('imported from the workspace')")
    monkeypatch.chdir(tmp_path)
    index.upload(name, make_wheel(Path("dist"), name, "1+k"))
    assert index.find(name, "k", CPU)


def test_a_refused_upload_says_why(index, name, tmp_path):
    with pytest.raises(Failure, match="by the upload's form"):
        index.upload(name, make_wheel(tmp_path, name, "1", says=(name, "2")))


def test_find_goes_by_whole_key_and_cpu(index, name, tmp_path):
    put(index, arm := make_wheel(tmp_path, name, "1+sm121a.abc", tag="cp312-abi3-linux_aarch64"))
    put(index, digits := make_wheel(tmp_path, name, "1+sm121a.0012"))
    assert index.find(name.upper(), "abc", "aarch64").filename == arm.name
    assert index.find(name, "0012", "x86_64").filename == digits.name
    assert index.find(name, "abc", "x86_64") is None
    assert index.find(name, "bc", "aarch64") is None


def test_a_download_resumes_and_is_verified(shared_home, index, name, tmp_path):
    put(index, wheel := make_wheel(tmp_path, name, "1+k", payload=os.urandom(100_000)))
    found, data = index.find(name, "k", CPU), wheel.read_bytes()
    destination = tmp_path / "to" / wheel.name
    partial = destination.with_name(f".{found.sha256}.partial")
    destination.parent.mkdir()
    partial.write_bytes(b"wrong")
    index.download(found, destination)
    assert destination.read_bytes() == data

    # With the start of the index's copy spoilt, only a download that resumes can succeed.
    Store(shared_home.index).blob_path(found.sha256).write_bytes(bytes(500) + data[500:])
    partial.write_bytes(data[:500])
    index.download(found, destination)
    assert destination.read_bytes() == data
    destination.unlink()
    with pytest.raises(DamagedFile, match="does not have its sha256"):
        index.download(found, destination)
    assert index.find(name, "k", CPU) is None
    assert not any(destination.parent.iterdir())

    put(index, wheel)
    index.download(found, destination)
    assert destination.read_bytes() == data


def test_any_file_can_be_stored_by_key_until_it_is_pruned(home, tmp_path):
    (first := tmp_path / "first").write_bytes(b"not a wheel")
    (second := tmp_path / "second").write_bytes(b"too late")
    with connect(home, UPSTREAM) as index:
        assert index.find_artifact("run 1/../part") is None
        index.upload_artifact("run 1/../part", first)
        index.upload_artifact("run 1/../part", second)
        index.download_artifact("run 1/../part", tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == b"not a wheel"
        assert not prune(home, keep=0, dry_run=False).sizes  # Another host may be using it.
        (record,) = home.index.glob("artifacts/*")
        os.utime(record, (0, 0))
        prune(home, keep=0, dry_run=False)
        assert not any(home.index.glob("files/*"))
        with pytest.raises(Failure, match="no longer has"):
            index.download_artifact("run 1/../part", tmp_path / "copy")


def test_the_environment_names_the_index(remote, home, server, name, monkeypatch):
    assert f"--index-url {server.options.own_url}/{name}/simple/ " in install_line(home, name)
    assert serving_hint(home) is None
    monkeypatch.setenv("SPARKWHEELS_INDEX_TOKEN", "wrong")
    with connect(home, "") as index, pytest.raises(BadInput, match="token is wrong"):
        index.claim(name, [])
    assert not home.index.exists()


def test_an_index_that_is_down_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        index = Index(Address(f"http://127.0.0.1:{unused.getsockname()[1]}"))
        with pytest.raises(Unreachable, match="does not answer: Connection refused"):
            index.profiles()


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("head:8080", Address("http://head:8080")),
        (" HTTPS://head/wheels/\r\n", Address("https://head/wheels")),
        ("http://__token__:a%2Fb@[::1]:80", Address("http://[::1]:80", "a/b")),
    ],
)
def test_urls_as_people_write_them(text, address):
    assert parse(text, "it") == address


@pytest.mark.parametrize(
    "text", ["ftp://head", "http://", "u:secret@head:port", "head/spark/simple/", "he ad"]
)
def test_bad_urls_are_refused_unquoted(text):
    with pytest.raises(BadInput) as caught:
        parse(text, "it")
    assert "secret" not in str(caught.value)


def test_asking_for_the_promoted_release_loads_no_web_library():
    script = (
        "import sys; from sparkwheels import index; from sparkwheels.core.home import Home;"
        "here = Home.find();"
        "index.promoted(here, 'a', 'x86_64'); index.install_line(here, 'a');"
        "print({'requests', 'twine', 'pypiserver', 'gunicorn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
