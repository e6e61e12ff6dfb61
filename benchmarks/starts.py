"""How long vLLM takes to its first token: cold, warm, and after a Python patch.

python benchmarks/starts.py [--rounds N] [--patch FILE] MODEL [FLAG ...]

Run it on an idle GPU, with a Python that has both a release and sparkwheels installed. The servers
start one at a time, from a copy of vLLM with an image's bytecode. Folders stand in for the cache
volumes, and the code that names an image's volumes decides which of them a patch keeps.
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Thread
from types import SimpleNamespace
from typing import IO, Any
from zipfile import ZipFile

from sparkwheels.deploy.caches import jit_volumes
from sparkwheels.deploy.hosts.images import StoredImage
from sparkwheels.image import bytecode, jit_keys
from sparkwheels.recipes.vllm.common import version_module
from sparkwheels.scripts import api_client
from sparkwheels.scripts.install_layer import compile_bytecode
from sparkwheels.serving.running.readiness import time_phases
from sparkwheels.util import files
from sparkwheels.util.timing import Stopwatch

POLL_SECONDS = 0.1


class Installation:
    """A copy of the installed vLLM that can be patched, and the caches that its image would get."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._site = folder, folder / "site"
        installed = distribution("vllm")
        self._version = installed.version
        shutil.copytree(str(installed.locate_file("vllm")), self._site / "vllm")
        compile_bytecode(self._site, bytecode.PATTERN, since=0)

    def patch(self, name: str) -> None:
        """Add a comment to a file. As in a real build, the wheel gets a new key and version."""
        key = os.urandom(6).hex()
        self._version = f"{self._version.partition('+')[0]}+{key}"
        with (self._site / name).open("a") as source:
            source.write(f"# {key}\n")
        for path, content in version_module(self._version).items():
            (self._site / path).write_bytes(content)
        compile_bytecode(self._site, bytecode.PATTERN, since=(self._site / name).stat().st_ctime)

    def mount_caches(self) -> list[str]:
        """Link each cache's path to its volume's folder. Return the caches that are empty."""
        empty = []
        for inside, name in sorted(jit_volumes.volumes(self._image()).items()):
            volume, link = self._folder / "volumes" / name, Path(self._outside(inside))
            if not volume.exists():
                volume.mkdir(parents=True)
                empty.append(link.name)
            link.unlink(missing_ok=True)
            link.symlink_to(volume)
        return empty

    def environment(self) -> dict[str, str]:
        """Return the variables of a new container, which keeps nothing but its volumes."""
        home = self._folder / "home"
        files.remove(home)
        home.mkdir()
        return {
            **os.environ,
            **{name: self._outside(value) for name, value in jit_volumes.VARIABLES.items()},
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "HOME": str(home),
            "PYTHONPATH": str(self._site),
            "PYTHONDONTWRITEBYTECODE": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": "1",
        }

    def _outside(self, path: str) -> str:
        return path.replace(jit_volumes.ROOT, str(self._folder / "root"))

    def _image(self) -> StoredImage:
        """Describe this vLLM's image. What no patch changes is left blank."""
        wheel = SimpleNamespace(name="vllm", key=self._version, version=self._version, source="")
        release: Any = SimpleNamespace(base="", cpu="", python="", dependencies=[], wheels=[wheel])
        profile: Any = SimpleNamespace(image=SimpleNamespace(replace=()))
        labels = jit_keys.labels(profile, release, jit_keys.hash_model_code(self._wheel_record()))
        return StoredImage("", (), (), labels, content=self._version[-12:])

    def _wheel_record(self) -> Path:
        """Write a wheel that has only the list of vLLM's Python files and their hashes."""
        sources = sorted(self._site.rglob("*.py"))
        rows = [f"{path.relative_to(self._site)},{files.sha256(path)}," for path in sources]
        with ZipFile(wheel := self._folder / "vllm.whl", "w") as archive:
            archive.writestr("vllm.dist-info/METADATA", "")
            archive.writestr("vllm.dist-info/RECORD", "\n".join(rows))
        return wheel


def time_start(words: list[str], env: dict[str, str], log: Path, seconds: int) -> dict[str, float]:
    """Start a server, and return the seconds of each phase until it has given a token."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url, stopwatch, deadline = f"http://127.0.0.1:{port}", Stopwatch(), time.monotonic() + seconds
    server = subprocess.Popen(
        ["vllm", "serve", *words, "--host=127.0.0.1", f"--port={port}"],
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    )
    Thread(target=follow, args=(server.stdout, log, stopwatch), daemon=True).start()
    try:
        while api_client.probe(url, "", max(deadline - time.monotonic(), 1))["status"] != 200:
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"vllm serve gave no token; its log is {log}")
            time.sleep(POLL_SECONDS)
        stopwatch.lap("API and first answer")
        phases = dict(stopwatch.seconds)
        # As models.serve does, so that the next start finds the same kernels in the caches.
        if fault := api_client.warm_up(url, "", seconds):
            sys.exit(f"vllm serve failed a request: {fault}")
        return phases
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def follow(output: IO[str], log: Path, stopwatch: Stopwatch) -> None:
    with log.open("w", buffering=1) as file:
        for line in output:
            time_phases(stopwatch, line)
            file.write(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--patch", default="vllm/model_executor/layers/linear.py")
    parser.add_argument("--logs", type=Path, default=Path("start-logs"))
    parser.add_argument("--timeout", type=int, default=1800, help="seconds for each start")
    parser.add_argument("model")
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    if not Path(str(distribution("vllm").locate_file(given.patch))).is_file():
        parser.error(f"vLLM has no {given.patch}")
    given.logs.mkdir(parents=True, exist_ok=True)
    totals: dict[str, list[float]] = {}
    with TemporaryDirectory() as folder:
        vllm = Installation(Path(folder))
        for number, case in enumerate(["cold", *["warm", "patched"] * given.rounds]):
            if case == "patched":
                vllm.patch(given.patch)
            empty = ", ".join(vllm.mount_caches()) or "none"
            words, log = [given.model, *given.flags], given.logs / f"{number}.log"
            phases = time_start(words, vllm.environment(), log, given.timeout)
            totals.setdefault(case, []).append(total := sum(phases.values()))
            details = ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in phases.items())
            print(f"{case}: {total:.1f} s ({details}); empty caches: {empty}", flush=True)
    for case, times in totals.items():
        ratio = median(times) / median(totals["warm"])
        print(f"{case:8}median {median(times):6.1f} s, {ratio:.2f} times a warm start")


if __name__ == "__main__":
    main()
