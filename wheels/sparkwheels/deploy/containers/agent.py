"""The few steps around a container that must run on its own host.

It runs on other hosts through `ScriptCall`, so it needs nothing but the standard library.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import socket
import subprocess
import time
from typing import Any


def run_program(*argv: str, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    variables = {**os.environ, **(env or {})}
    return subprocess.run(
        argv, input="", env=variables, capture_output=True, encoding="utf-8", errors="replace"
    )


def error_of(done: subprocess.CompletedProcess[str]) -> str | None:
    return (done.stderr.strip() or f"exit status {done.returncode}") if done.returncode else None


def make_directories(directories: list[str]) -> None:
    """Make folders that a container will write to. The engine would give them to root."""
    for directory in directories:
        with contextlib.suppress(PermissionError):  # Root has its parent already.
            os.makedirs(directory, exist_ok=True)


def start(argv: list[str], env: dict[str, str], directories: list[str]) -> str | None:
    """Start a detached container, and return the error if that fails."""
    make_directories(directories)
    return error_of(run_program(*argv, env=env))


def busy_ports(ports: list[int]) -> list[int]:
    busy = []
    for port in ports:
        try:
            socket.create_server(("", port)).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                busy.append(port)
    return busy


def request(url: str, body: Any, headers: dict[str, str], seconds: float) -> tuple[int, str, float]:
    """Ask a server on this machine. Return the status (0 for no answer), text and time taken."""
    import ssl
    import urllib.error
    import urllib.request

    # A certificate is for the server's public name, and no proxy lies on the way.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    data = None if body is None else json.dumps(body).encode()
    start = time.monotonic()
    try:
        answer = opener.open(urllib.request.Request(url, data, headers), timeout=seconds)
    except urllib.error.HTTPError as error:
        answer = error
    except OSError as error:
        return 0, str(error), 0
    return answer.status, answer.read().decode(errors="replace"), time.monotonic() - start


def return_files(program: str, image: str | None, folders: list[str]) -> str | None:
    """Give root's files in the user's folders back to the user, and return any error."""
    for folder in filter(os.path.isdir, folders):
        owner = os.stat(folder)
        if not owner.st_uid and folder.startswith(os.path.expanduser("~/")):
            owner = os.stat(os.path.expanduser("~"))
        if owner.st_uid and os.getuid() in (0, owner.st_uid) and has_files_of_root(folder):
            ours = run_program(program, "images", "--quiet", "--filter=label=sparkwheels.layer")
            if not (image := image or ours.stdout.partition("\n")[0]):
                return "there is no image yet with which to change that"
            run = (program, "run", "--rm", "--pull=never", "--network=none", "--entrypoint=")
            flags = ("--user=0", "--security-opt=label=disable", f"--volume={folder}:/cache")
            chown = ("chown", "-h", f"{owner.st_uid}:{owner.st_gid}", "{}", "+")
            done = run_program(*run, *flags, image, "find", "/cache", "-user", "0", "-exec", *chown)
            if done.returncode:
                return error_of(done)
    return None


def has_files_of_root(folder: str) -> bool:
    return bool(run_program("find", f"{folder}/", "-user", "0", "-print", "-quit").stdout)
