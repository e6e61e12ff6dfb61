"""The few steps around a container that must run on its own host.

It runs on other hosts through `ScriptCall`, so it needs nothing but the standard library.
"""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import subprocess


def make_directories(directories: list[str]) -> None:
    for directory in directories:
        with contextlib.suppress(PermissionError):  # Its parent belongs to root already.
            os.makedirs(directory, exist_ok=True)


def create(argv: list[str], env: dict[str, str]) -> str | None:
    """Create a container, and return the error if that fails. SSH itself would not pass `env`."""
    variables = {**os.environ, **env}
    done = subprocess.run(argv, input=b"", env=variables, capture_output=True)
    error = done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
    return error if done.returncode else None


def busy_ports(ports: list[int]) -> list[int]:
    busy = []
    for port in ports:
        try:
            socket.create_server(("", port)).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                busy.append(port)
    return busy


def free_pages(paths: list[str]) -> None:
    """Drop these files from the page cache. Unlike `drop_caches`, this needs no root."""
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            os.fdatasync(file)  # The kernel keeps pages that are not yet on the disk.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def rightful_owners(folders: list[str]) -> dict[str, str]:
    """Return the owner's UID:GID for each of these folders in which root has left files."""
    owners, home = {}, os.path.expanduser("~")
    for folder in filter(os.path.isdir, folders):
        owner = os.stat(folder)
        if not owner.st_uid and folder.startswith(f"{home}/"):
            owner = os.stat(home)
        if owner.st_uid and os.getuid() in (0, owner.st_uid):
            find = ["find", f"{folder}/", "-user", "0", "-print", "-quit"]
            if subprocess.run(find, input=b"", capture_output=True).stdout:
                owners[folder] = f"{owner.st_uid}:{owner.st_gid}"
    return owners
