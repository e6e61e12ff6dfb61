"""Wheels, releases, servers and installers for the index's benchmarks."""

import hashlib
import io
import os
import platform
import signal
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import requests
from twine.package import PackageFile
from twine.repository import Repository
from uv import find_uv_bin

from sparkindex.settings import USER
from sparkindex.simple import JSON
from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.pins import PackagePin
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.core.release import Release, Wheel
from sparkwheels.index import daemon
from sparkwheels.index.address import Address
from sparkwheels.index.options import Options
from sparkwheels.util import files, process

MB = 10**6
Rows = Iterator[tuple[str, str]]


def make_wheel(directory: Path, name: str, version: str, payload: Iterable[bytes]) -> Path:
    path, info = directory / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    texts = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members = [f"{name}/payload", *texts, f"{info}/RECORD"]
    texts[members[-1]] = "".join(f"{member},,\n" for member in members)
    with zipfile.ZipFile(path, "w") as wheel:
        with wheel.open(members[0], "w", force_zip64=True) as file:
            file.writelines(payload)
        for member, text in texts.items():
            wheel.writestr(member, text)
    return path


def make_release(wheels: list[Path], dependencies: Iterable[Path] = ()) -> Release:
    def identity(path: Path) -> dict[str, Any]:
        return dict(zip(("name", "version"), path.name.split("-"), strict=False))

    blank: dict[str, Any] = dict.fromkeys(("component", "recipe", "key", "origin", "source"), "")
    described = [
        Wheel(**blank, **identity(p), filename=p.name, sha256=files.sha256(p), size=0)
        for p in wheels
    ]
    pins = [PackagePin(**identity(p), files={p.name: files.sha256(p)}) for p in dependencies]
    return Release(
        id=described[0].sha256[:12],
        profile="bench",
        cpu=parse_cpu(),
        python=platform.python_version(),
        arch=("12.1a",),
        driver=580,
        base="",
        wheels=tuple(described),
        dependencies=tuple(pins),
        audit={},
    )


def publish(client: index.Index, wheels: list[Path], dependencies: Iterable[Path] = ()) -> Release:
    for wheel in wheels:
        client.upload("bench", wheel)
    client.stage(release := make_release(wheels, dependencies))
    client.promote(release)
    return release


@contextmanager
def serving(
    home: Home, options: Options | None = None
) -> Iterator[tuple[daemon.IndexProcess, index.Index]]:
    server = daemon.up(home, options or Options(port=0, upstream="off"))
    try:
        yield server, index.Index(Address(server.options.own_url, server.token))
    finally:
        daemon.down(home)


@contextmanager
def background(argv: list[str]) -> Iterator[int]:
    quiet = subprocess.DEVNULL
    # A session of its own, as the index has: Linux shares CPU time between sessions first.
    with subprocess.Popen(argv, stdout=quiet, stderr=quiet, start_new_session=True) as child:
        try:
            yield child.pid
        finally:
            os.killpg(child.pid, signal.SIGKILL)


def send(server: daemon.IndexProcess, package: PackageFile) -> int | None:
    """Upload once, as twine does. Return the status, or None if the connection broke."""
    twine = Repository(f"{server.options.own_url}/bench/", USER, server.token, True)
    twine.session.mount("http://", requests.adapters.HTTPAdapter())
    with redirect_stdout(io.StringIO()), suppress(requests.RequestException):
        return twine.upload(package, max_redirects=1).status_code
    return None


def served(server: daemon.IndexProcess, project: str) -> dict[str, str]:
    """Return the sha256 of what each link on a project's page really gives."""
    page = f"{server.options.own_url}/bench/simple/{project}/"
    return {
        file["filename"]: hashlib.sha256(requests.get(page + file["url"]).content).hexdigest()
        for file in requests.get(page, headers={"Accept": JSON}).json()["files"]
    }


def install(venv: Path, line: list[str], prefix: Iterable[str] = ()) -> dict[str, str]:
    if not venv.exists():
        process.run([find_uv_bin(), "venv", "--python", sys.executable, venv])
    pip = [sys.executable, "-m", "pip", "--python", str(venv / "bin/python")]
    env = {
        "VIRTUAL_ENV": str(venv),
        "XDG_CACHE_HOME": str(venv / "cache"),
        "UV_NO_CONFIG": "1",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    process.run([*prefix, *(pip if line[0] == "pip" else [find_uv_bin()]), *line[1:]], env=env)
    found = (path.stem.partition("-") for path in venv.glob("lib/*/site-packages/*.dist-info"))
    return {name: version for name, _, version in found if name != "sparkwheels_stack"}


@contextmanager
def second_host() -> Iterator[list[str]]:
    """Yield the words that run a command on 10.0.0.2, whose only link leads here, to 10.0.0.1."""
    with background(["unshare", "--net", "sleep", "infinity"]) as pid:
        while os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            time.sleep(0.01)
        there = ["nsenter", "--net", "--target", str(pid)]
        process.run(f"ip link add head type veth peer name node netns {pid}".split())
        for prefix, link, number in (([], "head", 1), (there, "node", 2)):
            process.run([*prefix, *f"ip address add 10.0.0.{number}/24 dev {link}".split()])
            process.run([*prefix, "ip", "link", "set", link, "up"])
        yield there


def nginx(work: Path, root: Path, address: str) -> list[str]:
    temporary = "".join(
        f"{kind}_temp_path {work};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (work / "nginx.conf").write_text(
        f"daemon off; user root; worker_processes auto; pid {work}/nginx.pid; events {{}}"
        f"http {{ sendfile on; tcp_nopush on; access_log off; {temporary}"
        f"types {{ text/html html; }} server {{ listen {address}; root {root}; }} }}"
    )
    return ["nginx", "-e", str(work / "nginx.log"), "-c", str(work / "nginx.conf")]
