"""Export a profile's live release, and use it from another network namespace through nginx.

    sudo python benchmarks/index_exports.py PROFILE [pull] [installers] [patch]

It needs nginx, Podman with the builder image, and a home that has built the profile. No step has
internet. The new home shares only the vault and uv's unpacked dependencies with that one.
"""

import json
import os
import shlex
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import pip

from index_lab import Rows, background, nginx, second_host
from lab import timed
from sparkindex.instructions import pip_line, simple_url, uv_line
from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.core.release import Release
from sparkwheels.exports.signing import own_signer
from sparkwheels.exports.writer import writing
from sparkwheels.lock import environments
from sparkwheels.publish.smoke import run as smoke
from sparkwheels.publish.smoke.checks import Scope
from sparkwheels.sources import Vault, select_wheels
from sparkwheels.util import files, process
from sparkwheels.workflows.project import Project

URL = "http://10.0.0.2"
PATCH = "--- /dev/null\n+++ b/vllm/patched_here.py\n@@ -0,0 +1 @@\n+PATCHED = True\n"


def task(home: Home, *words: str | Path, cwd: Path | None = None) -> tuple[float, Any]:
    argv = [sys.executable, "-m", "sparkwheels", *words, "--engine=podman", "--json"]
    start = time.monotonic()
    output = process.run(argv, cwd=cwd, env={"SPARKWHEELS_HOME": str(home.root)})
    return time.monotonic() - start, json.loads(output)


@dataclass(frozen=True)
class Reader:
    """Someone who has the export's URL and key."""

    work: Path
    release: Release
    key: str

    @property
    def home(self) -> Home:
        return Home(self.work / "home")

    def pull(self) -> Rows:
        """Time a pull, and then a plain install by uv followed by smoke's checks."""
        flags = ["--profile", self.release.profile, "--key", self.key, "--no-gpu"]
        seconds, pulled = task(self.home, "index.pull", URL, *flags, cwd=self.work)
        stages = ", ".join(f"{name} {value:.0f}" for name, value in pulled["seconds"].items())
        yield "index.pull", f"{seconds:.0f} s ({stages})"

        host, log = Project.open(self.release.profile, "podman").host, self.home.logs / "plain.log"
        start = time.monotonic()
        dependencies = environments.wheels_for(host, self.release.dependencies)
        venv = environments.obtain(host, dependencies, log, "plain")
        ours = [f"{wheel.name}=={wheel.version}" for wheel in self.release.wheels]
        uv = ["uv", *environments.INSTALL, "--no-cache", f"--python={venv.name}"]
        uv += ["--index-url", simple_url(URL, self.release.profile), "sparkwheels-stack", *ours]
        replace(environments.installer(host, log), network=True).run("", *uv)
        install = time.monotonic() - start
        with smoke.new_sandbox(self.home, host.engine, self.release) as bare:
            sandbox = environments.activate(host, bare, venv)
            checks = timed(lambda: smoke.check(self.home, sandbox, self.release, Scope()))
        files.remove(venv)
        yield "uv pip install, and smoke's checks", f"{install:.0f} s and {checks:.0f} s"
        yield "  pull / their sum", f"{seconds / (install + checks):.2f}"

    def installers(self) -> Rows:
        """Install everything with the lines on the export's page, each into an empty venv."""
        host, log = Project.open(self.release.profile, "podman").host, self.home.logs / "lines.log"
        sandbox = replace(environments.installer(host, log), network=True)
        sandbox = sandbox.adding(readable={"pip": Path(pip.__file__).parent})
        url = simple_url(URL, self.release.profile)
        lines = {
            "uv": [*shlex.split(uv_line(url)), "--no-cache", "--python=empty"],
            "pip": [
                "empty/bin/python",
                *shlex.split(pip_line(url)),
                "--no-cache-dir",
                "--no-compile",
            ],
        }
        for name, line in lines.items():
            sandbox.run("", "uv", "venv", f"--python={host.engine.toolchain.executable}", "empty")
            sandbox.run("", *line)
            found = [path.stem for path in sandbox.root.glob("empty/lib/*/*/*.dist-info")]
            files.remove(sandbox.root / "empty")
            versions = {stem.partition("-")[2] for stem in found}
            assert {wheel.version for wheel in self.release.wheels} <= versions
            yield f"{name} installs from it", f"{len(found)} packages"

    def patch(self) -> Rows:
        """Put a Python patch on vLLM, with the export as a cache."""
        root = self.work / "workspace"
        profile = f'extends = "{self.release.profile}"\ncomponents.vllm.patches = ["mine.patch"]\n'
        files.write_text(root / f"pins/{self.release.profile}-patched.toml", profile)
        files.write_text(root / "patches/mine.patch", PATCH)
        files.write_text(root / "sparkwheels.toml", f'[[caches]]\nurl="{URL}"\nkey="{self.key}"\n')
        flags = ["--profile", f"{self.release.profile}-patched", "--no-gpu", "--ignore-disk"]
        seconds, built = task(self.home, "wheels.all", *flags, cwd=root)
        assert built["promoted"]
        yield "a Python patch goes live", f"{seconds:.0f} s, {built['compiles']['files']} compiles"


def export(home: Home, release: Release, root: Path) -> Rows:
    vault = Vault(home, offline=True)
    words: list[str | Path] = ["index.export", root, "--profile", release.profile]
    words += ["--dependencies=copy", f"--python={release.python}"]
    # An export keeps the right files that it finds, so links spare the disk a copy of them.
    with writing(root, own_signer(home), None):
        (root / "files").mkdir()
    for file in select_wheels(release.dependencies, release.cpu, release.python):
        (root / "files" / file.filename).symlink_to(vault.file(file))
    _, first = task(home, *words)
    yield "the export", f"{first['parts']} kept parts, {first['bytes'] / 10**6:.0f} MB of ours"
    again = [task(home, *words) for _ in range(5)]
    assert not any(result["written"] for _, result in again)
    yield "exporting it again, unchanged", f"{median(seconds for seconds, _ in again):.2f} s"


def main() -> None:
    steps = sys.argv[2:] or ["pull", "installers", "patch"]
    if len(sys.argv) < 2 or not set(steps) <= {"pull", "installers", "patch"}:
        sys.exit(__doc__)
    if not os.environ.get("INDEX_BENCHMARK_ISOLATED"):
        argv = ["unshare", "--net", sys.executable, *sys.argv]
        os.execvpe("unshare", argv, os.environ | {"INDEX_BENCHMARK_ISOLATED": "1"})
    process.run(["ip", "link", "set", "lo", "up"])
    usual = Home.find()
    release = index.find_release(usual, sys.argv[1], parse_cpu())
    with tempfile.TemporaryDirectory(dir=usual.root) as folder, second_host() as there:
        work = Path(folder)
        show(export(usual, release, work / "export"))
        reader = Reader(work, release, own_signer(usual).public_key)
        unpacked = f"cache/environments/container-{release.cpu}"
        (reader.home.root / unpacked).mkdir(parents=True)
        reader.home.vault.symlink_to(usual.vault)
        process.run(["cp", "-al", usual.root / unpacked / "uv-cache", reader.home.root / unpacked])
        os.environ["SPARKWHEELS_HOME"] = str(reader.home.root)
        with background([*there, *nginx(work, work / "export", "10.0.0.2:80")]):
            for step in steps:
                show(getattr(reader, step)())


def show(rows: Rows) -> None:
    for what, result in rows:
        print(f"{what:<40}{result} (load {os.getloadavg()[0]:.1f})", flush=True)


if __name__ == "__main__":
    main()
