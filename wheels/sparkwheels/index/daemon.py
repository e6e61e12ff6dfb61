"""Start and stop this host's server: in the foreground, in the background, or for one run."""

import fcntl
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any, NoReturn

from sparkindex.settings import SETTINGS_VARIABLE, Settings
from sparkwheels.core.home import Home
from sparkwheels.index import address
from sparkwheels.index.options import NO_UPSTREAM, Options, require_certificate
from sparkwheels.util import console, files, process
from sparkwheels.util.errors import BadInput, Failure

FORMAT = 1
START_SECONDS = 120
STOP_SECONDS = 15


@dataclass(frozen=True)
class IndexProcess:
    options: Options  # With the port that it got.
    upstream: str | None
    pid: int
    background: bool
    token: str = field(repr=False)


def log_path(home: Home) -> Path:
    return home.logs / "index.log"


def last_server(home: Home) -> IndexProcess | None:
    """Return the server that was started last, which may have stopped since."""
    return _read_record(_record_path(home)) or _read_record(_previous_record_path(home))


def running(home: Home) -> IndexProcess | None:
    """Return the running server. It holds a lock, so a stale or reused pid cannot mislead us."""
    try:
        with _lock_path(home).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return _read_record(_record_path(home))
    except FileNotFoundError:
        pass
    return None


def token(home: Home) -> str:
    """Return the upload token: the environment's, else one that is made once and kept."""
    if given := address.given_token():
        return given
    path = home.root / "index-token"
    with home.exclusive("index-token", "making the index's token"):
        if not path.exists():
            _write_secret(path, f"{secrets.token_hex(24)}\n")
    return address.require_valid_token(files.read_text(path).strip(), str(path))


def serve(home: Home, options: Options, reset: bool = False) -> NoReturn:
    """Replace this process with the server."""
    with home.exclusive("index-start", "starting the index"):
        if other := running(home):
            raise Failure(
                f"the index is already running at {other.options.own_url}/ (process {other.pid})",
                "Stop it with index.down.",
            )
        options = options if reset else with_last_restrictions(home, options)
        listener, server = _listen(home, options, _upstream(options), token(home))
        lock = _take_server_lock(home)
        _write_record(home, replace(server, pid=os.getpid()))
    console.say(f"Serving {home.index} at {server.options.own_url}/")
    for descriptor in (lock.fileno(), listener.fileno()):
        os.set_inheritable(descriptor, True)
    os.execve(sys.executable, _argv(listener), _environment(home, server))


def up(home: Home, options: Options, reset: bool = False) -> IndexProcess:
    """Start the server in the background, restarting one that runs with other options."""
    with home.exclusive("index-start", "starting the index"):
        old, secret = running(home), token(home)
        if old and options == Options() and not reset:
            return old
        options = options if reset else with_last_restrictions(home, options)
        if old:
            same = replace(options, port=options.port or old.options.port) == old.options
            if same and secret == old.token:
                return old
            if not old.background:
                raise Failure(
                    f"index.serve (process {old.pid}) runs the index with other options",
                    "Change its flags or its systemd unit, or run index.down first.",
                )
        upstream = _upstream(options)
        down(home)
        try:
            return _start(home, options, upstream, secret)
        except Failure:
            if old:
                _start(home, old.options, old.upstream, old.token)
            raise


def with_last_restrictions(home: Home, options: Options) -> Options:
    """Add --private, TLS and `--upstream off` to the options, if the last server had them."""
    last = last_server(home)
    if last is None:
        return options
    kept: dict[str, Any] = {}
    if last.options.private and not options.private:
        kept["private"] = True
    if last.options.tls_cert and not options.tls_cert:
        kept |= {"tls_cert": last.options.tls_cert, "tls_key": last.options.tls_key}
    if last.options.upstream == NO_UPSTREAM and not options.upstream:
        kept["upstream"] = NO_UPSTREAM
    if kept:
        flags = process.quote(Options(**kept).flags())
        console.say(f"Keeping `{flags}` from the last start. To drop that, add --reset.")
    if "tls_cert" in kept:
        require_certificate(kept["tls_cert"], kept["tls_key"])
    return replace(options, **kept)


def down(home: Home) -> IndexProcess | None:
    """Stop the running server, and return it."""
    server = running(home)
    if server is None:
        return None
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.kill(server.pid, number)
        if _wait_until(lambda: not running(home), STOP_SECONDS):
            return server
    raise Failure(f"the index (process {server.pid}) does not stop")


@contextmanager
def temporary(home: Home, upstream: str | None, private: bool = False) -> Iterator[IndexProcess]:
    """Yield a server on loopback that ends with this block, or when this process dies."""
    listener, server = _listen(home, Options(port=0, private=private), upstream, token(home))
    child = _spawn(home, listener, server, lock=None)
    try:
        _wait_for_start(home, server)
        yield replace(server, pid=child.pid)
    finally:
        child.kill()
        child.communicate()


def answers(server: IndexProcess, timeout: float) -> bool:
    """Whether the server says that it is healthy within `timeout` seconds."""
    return _health_status(server, timeout) == 200


def _health_status(server: IndexProcess, timeout: float) -> int | None:
    import http.client
    import ssl

    host, port = server.options.own_host, server.options.port
    connection = http.client.HTTPConnection(host, port, timeout=timeout)
    if server.options.tls_cert:
        # Its certificate is for the name that other hosts use, and this sends no secret.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(host, port, timeout=timeout, context=context)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def _start(home: Home, options: Options, upstream: str | None, secret: str) -> IndexProcess:
    listener, server = _listen(home, options, upstream, secret)
    with _take_server_lock(home) as lock:
        child = _spawn(home, listener, server, lock)
    server = replace(server, pid=child.pid, background=True)
    try:
        _write_record(home, server)
        _wait_for_start(home, server)
    except BaseException:
        child.kill()
        raise
    return server


def _upstream(options: Options) -> str | None:
    from sparkwheels.sources.upstream import default_index, redact_url

    if options.upstream == NO_UPSTREAM:
        return None
    url = options.upstream or default_index()
    if redact_url(url) != url:
        console.warn("redirects leave out the upstream's credentials; give them to each host")
    return redact_url(url)


def _take_server_lock(home: Home) -> IO[str]:
    # The old pid must not be taken for the new one's, but a failed start must not lose the options.
    with suppress(FileNotFoundError):
        _record_path(home).replace(_previous_record_path(home))
    lock = _lock_path(home).open("a")
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def _listen(
    home: Home, options: Options, upstream: str | None, secret: str
) -> tuple[socket.socket, IndexProcess]:
    """Bind before the server starts, so that a port in use gives a plain error."""
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server(
            (options.host, options.port), family=family, dualstack_ipv6=options.host == "::"
        )
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise BadInput(
            f"cannot listen on {options.host} port {options.port}: {reason}",
            "Choose another with --host or --port.",
        ) from error
    bound = replace(options, port=listener.getsockname()[1])
    return listener, IndexProcess(bound, upstream, pid=0, background=False, token=secret)


def _spawn(
    home: Home, listener: socket.socket, server: IndexProcess, lock: IO[str] | None
) -> "subprocess.Popen[bytes]":
    """Start the server. Given the lock, it outlives us; otherwise it ends when its stdin closes."""
    home.logs.mkdir(parents=True, exist_ok=True)
    with listener, log_path(home).open("ab") as log:
        return process.start(
            [*_argv(listener), *([] if lock else ["--until-stdin-closes"])],
            env=_environment(home, server),
            cwd="/",
            stdin=subprocess.DEVNULL if lock else subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno(), *([lock.fileno()] if lock else [])],
            start_new_session=True,
        )


def _wait_for_start(home: Home, server: IndexProcess) -> None:
    # An unhealthy server has started too, and index.verify needs it.
    if _health_status(server, START_SECONDS) is None:
        last = log_path(home).read_text(errors="replace").strip().rpartition("\n")[2]
        raise Failure(f"the index did not start: {last}", f"See {log_path(home)}.")


def _argv(listener: socket.socket) -> list[str]:
    return [sys.executable, "-P", "-m", "sparkindex", str(listener.fileno())]


def _environment(home: Home, server: IndexProcess) -> dict[str, str]:
    settings = Settings(
        store=str(home.index),
        token=server.token,
        upstream=server.upstream,
        private=server.options.private,
        max_bytes=round(server.options.max_gb * 10**9),
        tls_cert=server.options.tls_cert or None,
        tls_key=server.options.tls_key or None,
    )
    return {**os.environ, SETTINGS_VARIABLE: json.dumps(asdict(settings))}


def _read_record(path: Path) -> IndexProcess | None:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        record = json.loads(path.read_bytes())
        if record.pop("format") == FORMAT:
            return IndexProcess(**record | {"options": Options(**record["options"])})
    return None


def _write_record(home: Home, server: IndexProcess) -> None:
    _write_secret(_record_path(home), json.dumps({"format": FORMAT, **asdict(server)}))


def _write_secret(path: Path, text: str) -> None:
    with files.atomic(path) as partial:
        partial.touch(0o600)
        partial.write_text(text)


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _record_path(home: Home) -> Path:
    return home.root / "run" / "index.json"


def _previous_record_path(home: Home) -> Path:
    return home.root / "run" / "index-previous.json"


def _lock_path(home: Home) -> Path:
    return home.root / "run" / "index-server.lock"
