"""A gunicorn worker with one thread for each connection, and a time limit on every wait.

gunicorn's own threaded worker has a fixed pool and no timeouts, so a few hundred clients that
stop in mid-request would stop the whole index.
"""

import resource
import select
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gunicorn.http.errors import ParseException
from gunicorn.sock import ssl_wrap_socket
from gunicorn.workers.base_async import AsyncWorker

MAX_CONNECTIONS = 4096  # More wait their turn. One uv opens 50.
DESCRIPTORS_PER_CONNECTION = 4  # Its socket, a file, the store's lock and a duplicate for closing.
LINGER_SECONDS = 2
POLL_SECONDS = 0.25


class ConnectionWorker(AsyncWorker):  # type: ignore[misc]
    """`keepalive` seconds is the limit for a request's headers, and for any pause in a transfer."""

    def run(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # The usual limit is only 1,024.
        self._slots = threading.Semaphore(min(MAX_CONNECTIONS, most // DESCRIPTORS_PER_CONNECTION))
        self._current = threading.local()
        self._header_deadlines: dict[socket.socket, float] = {}
        self._answering: set[socket.socket] = set()
        (listener,) = self.sockets
        listener.setblocking(False)
        next_sweep = 0.0
        while self.alive:
            if time.monotonic() > next_sweep:
                self.notify()
                self._end_overdue_connections()
                next_sweep = time.monotonic() + POLL_SECONDS
            if select.select([listener], [], [], POLL_SECONDS)[0]:
                self._accept(listener)
        deadline = time.monotonic() + self.cfg.graceful_timeout
        while self._answering and time.monotonic() < deadline:
            time.sleep(0.02)

    @contextmanager
    def timeout_ctx(self) -> Iterator[None]:
        """Limit the whole wait for a request's headers, however slowly they trickle in."""
        connection = self._current.connection
        self._header_deadlines[connection] = time.monotonic() + self.cfg.keepalive
        try:
            with suppress(TimeoutError):
                yield
        finally:
            del self._header_deadlines[connection]

    def handle_request(self, listener: object, request: Any, *arguments: Any) -> None:
        self._answering.add(self._current.connection)
        try:
            super().handle_request(listener, request, *arguments)
        except TimeoutError:
            raise StopIteration from None  # gunicorn's signal to close the connection quietly.
        finally:
            self._answering.remove(self._current.connection)
        if not _skip_body(request):
            raise StopIteration

    def _accept(self, listener: Any) -> None:
        if not self._slots.acquire(timeout=POLL_SECONDS):
            return
        try:
            client, address = listener.accept()
            threading.Thread(
                target=self._serve, args=(listener, client, address), daemon=True
            ).start()
        except (OSError, RuntimeError):  # The client has left, or this host has no thread to spare.
            self._slots.release()

    def _serve(self, listener: Any, client: socket.socket, address: object) -> None:
        try:
            # gunicorn closes the socket that it is given, and TLS takes its descriptor over.
            with client, client.dup() as connection, suppress(OSError):
                self._current.connection = connection
                client.settimeout(self.cfg.keepalive)
                if self.cfg.is_ssl:
                    secured: ssl.SSLSocket = ssl_wrap_socket(client, self.cfg)
                    with secured:
                        secured.do_handshake()
                        self.handle(listener, secured, address)
                else:
                    self.handle(listener, client, address)
                _linger(connection)
        finally:
            self._slots.release()

    def _end_overdue_connections(self) -> None:
        for connection, deadline in self._header_deadlines.copy().items():
            if deadline < time.monotonic():
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


def _skip_body(request: Any) -> bool:
    """Discard what is left of a refused request, and say whether that ended soon.

    gunicorn would read all of it, and twine looks at the answer only once it can send no more.
    """
    deadline = time.monotonic() + LINGER_SECONDS
    with suppress(OSError, ParseException):
        while time.monotonic() < deadline:
            if not request.body.read(1 << 16):
                return True
    return False


def _linger(connection: socket.socket) -> None:
    """Let the client read our last answer, which closing with unread input would destroy."""
    connection.shutdown(socket.SHUT_WR)
    connection.settimeout(LINGER_SECONDS)
    deadline = time.monotonic() + LINGER_SECONDS
    while time.monotonic() < deadline and connection.recv(1 << 16):
        pass
