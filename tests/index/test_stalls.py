"""Clients that stop in mid-request, and a backup that holds the lock, stall nobody else."""

import fcntl
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import psutil
import pytest

from index.index_support import client_of, eventually, get, make_wheel, publish
from sparkindex.settings import IndexSettings
from sparkwheels.index import claim, daemon
from sparkwheels.util import console

pytestmark = pytest.mark.slow
HALF_A_HEADER = b"GET /demo/simple/ HTTP/1.1\r\nHost: ind"


def stalled(server, request):
    """Open a connection that sends `request`, and then neither sends nor reads."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", server.options.port))
    connection.sendall(request)
    return connection


def stalling_requests(server, tmp_path):
    large = make_wheel(tmp_path, "a", "1+k", payload=bytes(16 << 20))
    (wheel,) = publish(client_of(server), "demo", [large]).wheels
    return [
        b"",
        HALF_A_HEADER,
        f"GET /-/files/{wheel.sha256}/{wheel.filename} HTTP/1.1\r\nHost: index\r\n\r\n".encode(),
        b"GET /demo/simple/ HTTP/1.1\r\nHost: index\r\nConnection: close\r\n\r\n",
        b"POST /demo/ HTTP/1.1\r\nHost: index\r\nContent-Length: 999\r\n\r\nhalf a body",
    ]


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))  # What most users' servers get.
    yield partial(resource.setrlimit, resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_pages_answer_beside_a_thousand_stalled_connections(home, tmp_path, many_descriptors):
    with daemon.temporary(home, None) as server, ExitStack() as connections:
        many_descriptors()
        for request in stalling_requests(server, tmp_path) * 200:
            connections.enter_context(stalled(server, request))
        # Well short of the time after which they would be closed.
        assert get(client_of(server), "demo/simple/a/", timeout=IndexSettings.stall_seconds / 2).ok


def test_stalled_and_trickling_connections_are_closed(home, tmp_path, monkeypatch):
    monkeypatch.setattr(daemon, "IndexSettings", partial(IndexSettings, stall_seconds=1))
    with daemon.temporary(home, None) as server, ExitStack() as connections:
        (worker,) = psutil.Process(server.pid).children()
        for request in stalling_requests(server, tmp_path):
            connections.enter_context(stalled(server, request))
        trickle = connections.enter_context(stalled(server, HALF_A_HEADER))
        assert get(client_of(server), "health").ok  # So all before it have been accepted.

        def only_the_listener_is_left():
            with suppress(OSError):
                trickle.send(b"x")
            return len(worker.net_connections()) == 1

        eventually(only_the_listener_is_left)
    assert "Traceback" not in daemon.log_path(home).read_text()


@pytest.mark.slow
def test_during_a_backup_it_starts_and_writers_say_why_they_wait(home, monkeypatch):
    claim(home, "demo", ["a"])
    said = []
    monkeypatch.setattr(console, "say", said.append)
    with ThreadPoolExecutor() as pool, (home.index / "lock").open() as backup:
        fcntl.flock(backup, fcntl.LOCK_EX)
        with daemon.temporary(home, None) as server:
            index = client_of(server)
            assert get(index, "demo/simple/").ok
            writers = [
                pool.submit(claim, home, "demo", ["b"]),
                pool.submit(index.claim, "demo", ["c"]),
            ]
            eventually(lambda: len(said) == 2)
            assert all("such as a backup" in message for message in said)
            fcntl.flock(backup, fcntl.LOCK_UN)
            for writer in writers:
                writer.result()
            assert index.state("demo")["claimed"] == ["a", "b", "c"]
