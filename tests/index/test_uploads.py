"""Whatever happens to an upload, the index lists the right bytes or nothing."""

import io
import os
import signal
import socket
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from index.index_support import client_of, eventually, form, get, listed, make_wheel, post, publish
from sparkindex.settings import read_token
from sparkwheels.index import daemon
from sparkwheels.util.files import sha256


def begin(server, request, share, length=None):
    """Send the headers and a share of the body, and leave the connection open."""
    headers = {**request.headers, "Host": "index", "Content-Length": length or len(request.body)}
    lines = [f"POST {request.path_url} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
    connection = socket.create_connection(("127.0.0.1", server.options.port), timeout=60)
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    connection.sendall(request.body[: int(len(request.body) * share)])
    return connection


def being_written(home):
    return [path for path in home.index.glob("incoming/*") if path.stat().st_size]


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"sha256_digest": "0" * 64}, "arrived with digest"),
        ({"blake2_256_digest": "0" * 64}, "arrived with digest"),
        ({"md5_digest": "0" * 32}, "arrived with digest"),
        ({"version": "2"}, "by the upload's form"),
        ({":action": "remove_pkg"}, "only :action"),
        ({"filename": "../a-1-py3-none-any.whl"}, "not a valid file name"),
        ({"filename": "a-1.exe"}, "neither a wheel"),
        ({"filename": "a-1-py3-none-any.whl"}, "by its metadata"),
    ],
)
def test_an_upload_must_be_what_it_says(server, index, name, tmp_path, fields, why):
    answer = post(server, name, make_wheel(tmp_path, name, "1"), **fields)
    assert answer.status_code == 400 and why in answer.text and why in answer.reason
    assert not listed(index, name, name) and not listed(index, name, "a")


def test_a_truncated_wheel_or_sdist_is_refused(server, index, name, tmp_path):
    sdist = tmp_path / f"{name}-1.tar.gz"
    with tarfile.open(sdist, "w:gz") as archive:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n".encode()
        for member, data in {"PKG-INFO": metadata, "data": os.urandom(50_000)}.items():
            info = tarfile.TarInfo(f"{name}-1/{member}")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    for path in (make_wheel(tmp_path, name, "1"), sdist):
        (tmp_path / "cut").write_bytes(path.read_bytes()[:-300])
        assert "cannot be read" in post(server, name, tmp_path / "cut", path.name).text
        assert path.name not in listed(index, name, name)
        assert post(server, name, path).ok
        assert path.name in listed(index, name, name)


def test_writing_needs_the_upload_token(server, index, name, tmp_path):
    wheel = make_wheel(tmp_path, name, "1")
    for token, status in {"": 401, "wrong": 403, read_token(server.token): 403}.items():
        assert post(replace(server, token=token), name, wheel).status_code == status
    assert not listed(index, name, name)


def test_of_racing_uploads_one_wins_whole(server, index, name, tmp_path):
    rivals = [
        make_wheel(tmp_path / str(n), name, "1", payload=os.urandom(300_000)) for n in range(6)
    ]
    with ThreadPoolExecutor(len(rivals)) as pool:
        statuses = list(pool.map(lambda path: post(server, name, path).status_code, rivals))
    assert sorted(statuses) == [200, *[409] * 5]
    winner = rivals[statuses.index(200)]
    assert listed(index, name, name)[winner.name]["hashes"]["sha256"] == sha256(winner)
    assert get(index, f"-/files/{sha256(winner)}/{winner.name}").content == winner.read_bytes()


def test_too_large_is_refused_before_the_body(server, name, tmp_path):
    request = form(server, name, make_wheel(tmp_path, name, "1"))
    with begin(server, request, share=0, length=17 * 10**9) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_the_rest_of_a_refused_upload_is_not_waited_for(server, name, tmp_path):
    request = form(server, name, make_wheel(tmp_path, name, "1"))
    with begin(server, request, share=0, length=17 * 10**9) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
        with pytest.raises(ConnectionError):
            for _ in range(300):
                connection.sendall(bytes(1 << 17))
                time.sleep(0.1)


def test_a_killed_client_leaves_nothing(shared_home, server, index, name, tmp_path):
    wheel = make_wheel(tmp_path, name, "1", payload=bytes(5 << 20))
    with begin(server, form(server, name, wheel), share=0.9):
        eventually(lambda: being_written(shared_home))
    eventually(lambda: not any(shared_home.index.glob("incoming/*")))
    assert not listed(index, name, name)


def test_a_killed_server_leaves_nothing(home, tmp_path):
    kept, cut = (make_wheel(tmp_path, "a", v, payload=bytes(5 << 20)) for v in "12")
    with daemon.temporary(home, None) as server:
        assert post(server, "demo", kept).ok
        with begin(server, form(server, "demo", cut), share=0.9):
            eventually(lambda: being_written(home))
            os.killpg(server.pid, signal.SIGKILL)
    assert being_written(home)
    with daemon.temporary(home, None) as server:
        assert list(listed(client_of(server), "demo", "a")) == [kept.name]
        assert not being_written(home)
        assert post(server, "demo", cut).ok


def test_a_write_that_the_disk_refuses_leaves_nothing(home, tmp_path):
    with daemon.temporary(home, None) as server:
        (worker,) = psutil.Process(server.pid).children()
        worker.rlimit(psutil.RLIMIT_FSIZE, (50_000, 50_000))
        answer = post(server, "demo", make_wheel(tmp_path, "a", "1", payload=bytes(60_000)))
        assert answer.status_code == 507 and "wheels.prune" in answer.text
        assert not any(home.index.glob("incoming/*"))
        assert post(server, "demo", small := make_wheel(tmp_path, "a", "2")).ok
        assert list(listed(client_of(server), "demo", "a")) == [small.name]


def test_an_upload_cannot_displace_what_a_release_needs(server, index, name, tmp_path):
    publish(index, name, [make_wheel(tmp_path, name, "1+k")], [make_wheel(tmp_path, "dep", "1")])
    for project, why in {name: "belongs", "sparkwheels-stack": "belongs", "dep": "hide"}.items():
        answer = post(server, name, make_wheel(tmp_path, project, "9"))
        assert answer.status_code == 403 and why in answer.text
