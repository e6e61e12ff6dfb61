import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import pytest

from gitserver import write_files
from packageserver import PackageServer
from sparkwheels.builder.plan import plan
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project
from support import CHECKOUT, need

sys.path.append(str(CHECKOUT / "benchmarks"))
import ray_nodes

FIXTURES = Path(__file__).with_name("fixtures")
# Notes what a node works on, and holds its compiles for as long as a test wants.
WITNESS = """#!/bin/sh
echo "$1" >> {folder}/seen
while [ "$1" != listing ] && [ -e {folder}/hold ]; do sleep 0.1; done
"""
ENV = "import pathlib\nFLASHINFER_GEN_SRC_DIR = pathlib.Path.home() / 'generated'\n"


class Farm:
    """A workspace on the head of a cluster, whose nodes can reach no package index."""

    def __init__(self, lan, monkeypatch, stack):
        self.lan, self.monkeypatch, self.stack = lan, monkeypatch, stack
        self.head, self.worker = lan.nodes[:2]
        self.salt = os.urandom(4).hex()  # So that no test finds another's wheels in the index.
        self.root = self.head.folder / self.salt
        self.env = {}
        for node in lan.nodes:
            (node.folder / "seen").write_text("")
            (node.folder / "hold").unlink(missing_ok=True)

    def join(self, **how):
        node = join(self.lan, **how)
        self.stack.callback(node.kill)
        return node

    def project(self, name, files=None):
        """The files of a project that the fixtures' backend builds."""
        return {
            "backend.py": (FIXTURES / "backend.py").read_text(),
            "pyproject.toml": f'[project]\nname = "{name}"\nversion = "1.0"\n[build-system]\n'
            'requires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
            f"{name.partition('-')[0]}/__init__.py": f"SALT = {self.salt!r}\n",
            **(files or {}),
        }

    def flashinfer(self, *modules, more="", **own_files):
        files = {"version.txt": "1.0", "requirements.txt": "", "flashinfer/jit/env.py": ENV}
        files["flashinfer/aot.py"] = (FIXTURES / "aot.py").read_text()
        files |= {f"flashinfer/{name}.py": text for name, text in own_files.items()}
        write_files(self.root / "flashinfer", self.project("flashinfer-python", files))
        write_files(self.root / "other", self.project("other"))
        self.lock(f"""
            [components.flashinfer]
            recipe = "flashinfer"
            path = "{self.root}/flashinfer"
            [components.flashinfer-jit-cache]
            recipe = "flashinfer-jit-cache"
            needs = ["flashinfer"]
            modules = {json.dumps(modules)}
            [components.unbuilt]  # Keeps the set from being published, which needs real kernels.
            path = "{self.root}/other"
            needs = ["flashinfer"]
            {more}
        """)

    def lock(self, components, offers=()):
        """Write the profile, and fill the driver's vault from outside the cluster."""
        write_files(self.root, {"pins/demo.toml": f'arch = "12.1a"\n{components}'})
        with PackageServer() as index, self.monkeypatch.context() as patch:
            index.add_installed("build", "packaging", "pyproject_hooks")
            index.add_wheel("cuda-toolkit", "13.0.0")
            index.add_wheel("ninja", "1.0")  # Empty: the host's is used.
            for offer in offers:
                offer(index)
            patch.chdir(self.root)
            for name, value in {**index.env, **self.head.env, **self.env}.items():
                patch.setenv(name, value)
            project = Project.open("demo", "host")
            for target in plan(project.loaded, project.host, current_lock(project)).values():
                project.vault.fetch_all(target.sources())

    def start(self, task, ray=ray_nodes.HEAD, node=None):
        variables = [f"{name}={value}" for name, value in self.env.items()]
        flags = ["--profile=demo", "--engine=host", "--offline", "--json"]
        words = [sys.executable, "-m", "sparkwheels", task, *flags, *(["--ray", ray] * bool(ray))]
        argv = (node or self.head).argv("env", f"--chdir={self.root}", *variables, *words)
        pipe = subprocess.PIPE
        self.driver = subprocess.Popen(argv, stdout=pipe, stderr=pipe, text=True)
        self.stack.callback(self.driver.kill)

    def finish(self, status=0):
        output, self.said = self.driver.communicate(timeout=300)
        assert self.driver.returncode == status, self.said
        assert "Traceback" not in self.said
        return json.loads(output)

    def run(self, task, status=0, **how):
        self.start(task, **how)
        return self.finish(status)

    def seen(self, node):
        return (node.folder / "seen").read_text().split()

    def compiled(self, *nodes):
        return sorted(name for node in nodes for name in self.seen(node) if name != "listing")

    def hold_each_at_a_compile(self, task, *nodes):
        for node in nodes:
            (node.folder / "hold").touch()
        self.start(task)
        self.wait_until(lambda: all(map(self.compiled, nodes)) or self.driver.poll() is not None)
        assert self.driver.poll() is None, self.driver.communicate()[1]

    def release(self, *nodes):
        for node in nodes:
            (node.folder / "hold").unlink()

    def wait_until(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)


def join(lan, **how):
    node = lan.add()
    (node.folder / "seen").touch()
    (node.folder / "bin/witness").write_text(WITNESS.format(folder=node.folder))
    (node.folder / "bin/witness").chmod(0o755)
    node.start_ray(memory=4 << 30, **how)
    return node


@pytest.fixture(scope="session")
def lan(tmp_path_factory):
    need(os.geteuid() == 0, "root, to make namespaces")
    for program, package in (("ip", "iproute2"), ("ninja", "ninja-build"), ("g++", "g++")):
        need(shutil.which(program), package)
    need(find_spec("ray"), "the `ray` extra")
    with ray_nodes.lan(tmp_path_factory.mktemp("lan")) as lan:
        head, _ = join(lan), join(lan)
        head.run(
            sys.executable,
            "-m",
            "sparkwheels",
            "index.up",
            f"--host={head.address}",
            "--upstream=off",
        )
        yield lan


@pytest.fixture
def farm(lan, monkeypatch):
    with ExitStack() as stack:
        yield Farm(lan, monkeypatch, stack)
