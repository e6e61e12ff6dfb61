"""Run one node's part of a cluster, and stop it when the rest of the cluster is gone.

A node holds lifelines: connections that carry no data, and that the kernel closes if the other end
dies. In a detached server, they join the head to each worker. Under `image.run`, stdin is one.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

PEER_LOST = 75  # The exit status of a node that stopped because of another.
STOP_SECONDS = 10
GREETING_SECONDS = 5
# A node that has lost power or its cable is noticed after about a minute.
KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 5}


def run_in_container(
    rank: int, nodes: int, address: str, port: int, token: str, env: dict[str, str]
) -> None:
    """Meet the other nodes, and then run the command in this process's arguments, with `env`.

    This is the container's first process, so it works with no terminal open, and after a reboot.
    """
    head = (address, port)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    _say(f"waiting for all {nodes} nodes to meet at {address}, port {port}")
    peers = [_join_head(head, token, rank)] if rank else _gather_workers(head, token, nodes - 1)
    child = subprocess.Popen(sys.argv[1:], env={**os.environ, **env})
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())

    def stop() -> None:
        _say("stopping, because another node has stopped or cannot be reached")
        for peer in peers:
            peer.close()
        child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(STOP_SECONDS)

    sys.exit(_supervise(child, peers, stop))


def run_on_host(run: list[str], env: dict[str, str], stop: list[str], remove: list[str]) -> None:
    """Run a container until it ends or stdin does. The lists are commands for its engine."""
    client = subprocess.Popen(
        run, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, env={**os.environ, **env}
    )
    status = _supervise(client, [sys.stdin], lambda: None)
    end_container(client, stop, remove)
    sys.exit(status)


def end_container(client: subprocess.Popen[bytes], stop: list[str], remove: list[str]) -> None:
    """Stop and remove the container that an engine's `run` client is attached to."""
    while client.poll() is None:  # The container may not exist yet.
        subprocess.run(stop, input=b"", capture_output=True)
        with contextlib.suppress(subprocess.TimeoutExpired):
            client.wait(0.5)
    # The client may have died alone, of a broken pipe.
    subprocess.run(remove, input=b"", capture_output=True)


def _supervise(
    child: subprocess.Popen[bytes], lifelines: Sequence[Any], stop: Callable[[], None]
) -> int:
    """Wait until the child ends or a lifeline closes, and return the exit status to report."""
    while child.poll() is None:
        if select.select(lifelines, [], [], 0.2)[0]:
            stop()
            return PEER_LOST
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _say(message: str) -> None:
    print(f"sparkwheels: {message}", flush=True)


def _keep_alive(peer: socket.socket) -> socket.socket:
    peer.settimeout(None)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in KEEPALIVE.items():
        peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return peer


def _gather_workers(head: tuple[str, int], token: str, count: int) -> list[socket.socket]:
    """Wait until every worker has connected, and then tell them all to start."""
    workers: dict[str, socket.socket] = {}
    with socket.create_server(head) as server:
        while len(workers) < count:
            peer, _ = server.accept()
            peer.settimeout(GREETING_SECONDS)
            try:
                given, _, rank = peer.recv(256).decode(errors="replace").partition(" ")
            except OSError:
                continue
            if given == token:
                workers[rank] = _keep_alive(peer)
    for peer in workers.values():
        peer.sendall(b"!")
    return list(workers.values())


def _join_head(head: tuple[str, int], token: str, rank: int) -> socket.socket:
    """Connect to the head, however long it takes to come up, and wait for its word to start."""
    while True:
        try:
            peer = _keep_alive(socket.create_connection(head, GREETING_SECONDS))
            peer.sendall(f"{token} {rank}".encode())
            if peer.recv(1):
                return peer
        except OSError:
            pass
        time.sleep(0.5)
