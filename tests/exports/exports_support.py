"""A publisher with a small real release, and a static host to serve its export."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

from gitserver import Loopback, reply, write_files
from sparkwheels.core.home import Home
from sparkwheels.exports.catalog import CATALOG
from sparkwheels.exports.signing import own_signer
from support import sparkwheels

PROFILE = """
upstream_index = "{upstream}"

[components.greeter]
wheel = "greeter==1.0"
patches = ["greeting.patch"]

[image.env]
HF_TOKEN = "hf_of_the_publisher"
"""
PATCH = "--- a/greeter.py\n+++ b/greeter.py\n@@ -1 +1 @@\n-WORD = 'hello'\n+WORD = '{}'\n"


def task(home, *words, cwd, status=0, env=None):
    """Run the real command on the host engine, and return its JSON with its stderr."""
    env = {"SPARKWHEELS_HOME": str(home.root), "SPARKWHEELS_PROFILE": "demo", **(env or {})}
    done = sparkwheels(*words, "--engine=host", "--json", cwd=cwd, env=env)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout) | {"stderr": " ".join(done.stderr.split())}


class Publisher:
    """Has built two releases. `old` is its export after the first, and `new` after both."""

    def __init__(self, root, packages):
        self.home, self.workspace = Home(root / "home"), root / "workspace"
        self.old, self.new, self.packages = root / "old", root / "new", packages
        packages.add_wheel("greeter", "1.0", {"greeter.py": "WORD = 'hello'\n"}, ["colours"])
        packages.add_wheel("greeter", "99.0")  # A public package that must never win.
        packages.add_wheel("colours", "2.0")
        profile = PROFILE.format(upstream=packages.with_login(packages.url))
        write_files(self.workspace, {"pins/demo.toml": profile})
        self.first = self._publish("first")
        shutil.copytree(self.new, self.old)
        self.second = self._publish("second")
        self.signer = own_signer(self.home)
        self.key = self.signer.public_key

    def run(self, *words, **options):
        return task(self.home, *words, cwd=self.workspace, **options)

    def resign(self, export, change):
        """Let `change` edit an export's catalog, as a publisher who means harm could."""
        catalog = json.loads((export / CATALOG).read_bytes().partition(b"\n")[2])
        change(catalog)
        (export / CATALOG).write_bytes(self.signer.sign(json.dumps(catalog).encode()))

    def _publish(self, word):
        write_files(self.workspace, {"patches/greeting.patch": PATCH.format(word)})
        built = self.run("wheels.all")
        self.run("index.export", self.new)
        return built


class StaticHost(Loopback):
    """Serves a directory as a bucket does: with ranges, no redirects, and `+` read as a space."""

    def __init__(self, root):
        super().__init__()
        self.root, self.headers = Path(root), []

    def answer(self, request):
        self.headers.append(request.headers)
        name = unquote(request.path.replace("+", " ")).lstrip("/")
        path = self.root / name / "index.html" if request.path.endswith("/") else self.root / name
        if not path.is_file():
            return reply(request, 404)
        data = path.read_bytes()
        headers = {"Content-Type": "text/html"} if path.suffix == ".html" else {}
        if asked := re.fullmatch(r"bytes=(\d+)-", request.headers["Range"] or ""):
            headers["Content-Range"] = f"bytes {asked[1]}-{len(data) - 1}/{len(data)}"
            return reply(request, 206, data[int(asked[1]) :], headers)
        return reply(request, 200, data, headers)


def snapshot(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("[!.]*") if path.is_file()}


def without_compilers(folder):
    """Return variables under which no compiler is on the path."""
    folder.mkdir()
    for name in ("env", "sh", "setsid", "cat", "kill", "bash"):
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    return {"PATH": os.pathsep.join([str(folder), str(Path(sys.executable).parent)])}
