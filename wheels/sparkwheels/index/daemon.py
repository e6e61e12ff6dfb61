"""Start and stop this host's server: in the foreground, in the background, or for one run."""

import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any, NoReturn

from sparkindex.settings import SETTINGS_VARIABLE, IndexSettings
from sparkwheels.core.home import Home
from sparkwheels.index import address
from sparkwheels.index.options import NO_UPSTREAM, Options, require_certificate
from sparkwheels.util import console, files, process
from sparkwheels.util.daemon import Daemon
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.util.urls import redact_url

FORMAT = 1
RECORD = "run/index.json"
PREVIOUS_RECORD = "run/index-previous.json"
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


def token_path(home: Home) -> Path:
    return home.root / "index-token"


def last_options(home: Home) -> Options:
    """Return the options of the server that was started last, or else the defaults."""
    last = _read_record(home.root / RECORD) or _read_record(home.root / PREVIOUS_RECORD)
    return last.options if last else Options()


def running(home: Home) -> IndexProcess | None:
    return _read_record(home.root / RECORD) if _daemon(home).is_running() else None


def token(home: Home) -> str:
    """Return the upload token: the environment's, else one that is made once and kept."""
    if given := address.given_token():
        return given
    path = token_path(home)
    with home.exclusive("index-token", "making the index's token"):
        if not path.exists():
            files.write_secret(path, f"{secrets.token_hex(24)}\n")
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
        listener, server = _listen(options, _upstream(options), token(home))
        lock = _take_server_lock(home)
        _write_record(home, replace(server, pid=os.getpid()))
    console.say(f"Serving {home.index} at {server.options.own_url}/")
    _daemon(home).become(lock, _argv(listener), _environment(home, server), [listener.fileno()])


def up(home: Home, options: Options, reset: bool = False) -> IndexProcess:
    """Start the server in the background, restarting one that runs with other options."""
    with home.exclusive("index-start", "starting the index"):
        old, secret = running(home), token(home)
        if old and options == Options() and not reset:  # No flag was given.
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
            if old:  # Leave the hosts with the server that they had.
                _start(home, old.options, old.upstream, old.token)
            raise


def with_last_restrictions(home: Home, options: Options) -> Options:
    """Add --private, TLS and `--upstream off` to the options, if the last server had them."""
    last = last_options(home)
    kept: dict[str, Any] = {}
    if last.private and not options.private:
        kept["private"] = True
    if last.tls_cert and not options.tls_cert:
        kept |= {"tls_cert": last.tls_cert, "tls_key": last.tls_key}
    if last.upstream == NO_UPSTREAM and not options.upstream:
        kept["upstream"] = NO_UPSTREAM
    if kept:
        flags = process.quote(Options(**kept).flags())
        console.say(f"Keeping `{flags}` from the last start. To drop that, add --reset.")
    if "tls_cert" in kept:
        require_certificate(kept["tls_cert"], kept["tls_key"])
    return replace(options, **kept)


def down(home: Home) -> IndexProcess | None:
    """Stop the running server, and return it."""
    if server := running(home):
        _daemon(home).stop(STOP_SECONDS, server.pid)
    return server


@contextmanager
def temporary(home: Home, upstream: str | None, private: bool = False) -> Iterator[IndexProcess]:
    """Yield a server on loopback that ends with this block, or when this process dies."""
    listener, server = _listen(Options(port=0, private=private), upstream, token(home))
    with listener, _open_log(home) as log:
        child = process.start(
            [*_argv(listener), "--until-stdin-closes"],
            env=_environment(home, server),
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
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
        # Skip verification: the certificate is for another name, and this sends no secret.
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
    listener, server = _listen(options, upstream, secret)
    argv, env = _argv(listener), _environment(home, server)
    with listener, _take_server_lock(home) as lock, _open_log(home) as log:
        child = _daemon(home).start(lock, argv, log, env=env, cwd="/", pass_fds=[listener.fileno()])
    server = replace(server, pid=child.pid, background=True)
    try:
        _write_record(home, server)
        _wait_for_start(home, server)
    except BaseException:
        child.kill()
        raise
    return server


def _upstream(options: Options) -> str | None:
    from sparkwheels.sources.upstream import default_index

    if options.upstream == NO_UPSTREAM:
        return None
    url = options.upstream or default_index()
    if redact_url(url) != url:
        console.warn("redirects leave out the upstream's credentials; give them to each host")
    return redact_url(url)


def _take_server_lock(home: Home) -> IO[str]:
    # Move the old record aside: its pid is stale, but a failed start must not lose its options.
    with suppress(FileNotFoundError):
        (home.root / RECORD).replace(home.root / PREVIOUS_RECORD)
    return _daemon(home).claim()


def _listen(
    options: Options, upstream: str | None, secret: str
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


def _open_log(home: Home) -> IO[bytes]:
    home.logs.mkdir(parents=True, exist_ok=True)
    return log_path(home).open("ab")


def _wait_for_start(home: Home, server: IndexProcess) -> None:
    # An unhealthy server has started too, and index.verify needs it.
    if _health_status(server, START_SECONDS) is None:
        last = files.decode(log_path(home).read_bytes(), "replace").strip().rpartition("\n")[2]
        raise Failure(f"the index did not start: {last}", f"See {log_path(home)}.")


def _argv(listener: socket.socket) -> list[str]:
    return [sys.executable, "-P", "-m", "sparkindex", str(listener.fileno())]


def _environment(home: Home, server: IndexProcess) -> dict[str, str]:
    settings = IndexSettings(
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
    files.write_secret(home.root / RECORD, json.dumps({"format": FORMAT, **asdict(server)}))


def _daemon(home: Home) -> Daemon:
    return Daemon(home.root / "run" / "index-server.lock")
