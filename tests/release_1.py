"""What the first release (commit df4da24) offered, and how each part of that is observed.

`python tests/release_1.py CHECKOUT`, with that commit checked out and installed, wrote
`interface.json` and `state.tar.xz` in tests/released. Never write them with a later commit.
"""

import dataclasses
import importlib
import inspect
import json
import os
import shutil
import sys
import tarfile
import tempfile
from functools import cached_property
from pathlib import Path

import requests

from gitserver import GitServer
from packageserver import PackageServer
from sparkwheels import engines, index
from sparkwheels.core.home import Home
from sparkwheels.workflows.project import Project
from support import FIXTURES, sparkwheels

RECORDED = Path(__file__).with_name("released")
PACKAGES = ("audit", "doctor", "engines", "explain", "index", "patches", "profile", "sources")
OTHER_NAMES = {
    "cli": ("namespace", "main"),
    "pipeline": ("run", "Request"),
    "project": ("Project",),
    "recipes.base": (
        *("CUDA_PARTS", "SHARED_ABI", "Check", "Depth", "Draft", "Facts", "Part", "Recipe"),
        *("Submodule", "Survey", "Variables"),
    ),
    # The calls above take or raise these.
    "build.budget": ("Budget",),
    "errors": ("BadInput", "Failure", "Unreachable"),
    "home": ("Home",),
    "target": ("Arch",),
    "workspace": ("Workspace",),
}
SHIPPED_FILES = ("pins", "patches")
PATCH = """\
Why: Be warmer.

--- a/hello/__init__.py
+++ b/hello/__init__.py
@@ -1,2 +1,2 @@
-GREETING = "hello"
+GREETING = "good morning"

"""
DEMO = ("--profile", "demo")
ON_HOST = (*DEMO, "--engine", "host")


def project_on(toolchain, cpu, name):
    """Open a profile as a machine with this toolchain and CPU would see it."""

    class Pinned(Project):
        @cached_property
        def engine(self):
            engine = Project.open(self.name, "host").engine
            engine.toolchain = engines.Toolchain.model_validate(toolchain)
            return engine

    return Pinned.open(name, "host", cpu, offline=True)


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def members(cls):
    """Return a class's public attributes, each method with its parameters."""
    names = set()
    for ancestor in cls.__mro__:
        if ancestor.__module__.startswith("sparkwheels"):
            names |= {*vars(ancestor), *vars(ancestor).get("__annotations__", ())}
    found = {}
    for name in sorted(name for name in names if not name.startswith(("_", "model_"))):
        value = inspect.getattr_static(cls, name, None)
        is_method = inspect.isfunction(value) or isinstance(value, classmethod)
        found[name] = parameters(getattr(cls, name)) if is_method else None
    if dataclasses.is_dataclass(cls) or inspect.isfunction(vars(cls).get("__init__")):
        found["__init__"] = parameters(cls.__init__)
    return found


def python_names():
    offered = {name: importlib.import_module(f"sparkwheels.{name}").__all__ for name in PACKAGES}
    found = {}
    for module, names in (offered | OTHER_NAMES).items():
        for name in names:
            value = getattr(importlib.import_module(f"sparkwheels.{module}"), name)
            shape = parameters(value) if inspect.isfunction(value) else None
            found[f"{module}:{name}"] = members(value) if inspect.isclass(value) else shape
    return found


def task_flags():
    """Return each task's flags, with the kind of value that each takes."""
    from sparkwheels.cli import namespace

    return {
        context.name: {flag: argument.kind.__name__ for flag, argument in context.flags.items()}
        for context in namespace.to_contexts()
    }


def json_fields(value, prefix=""):
    """Return the path of every field in a JSON document. Keys that are data are left out."""
    if isinstance(value, list):
        return {path for item in value for path in json_fields(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return set()
    paths = {f"{prefix}.{key}": inner for key, inner in value.items() if key.isidentifier()}
    return {*paths, *(below for path in paths for below in json_fields(paths[path], path))}


class Tour:
    """Runs tasks on a small workspace, and notes the fields of each answer."""

    def __init__(self, root):
        self.workspace = root / "workspace"
        self.fields = {}
        self.git = GitServer(root / "git")
        self.packages = PackageServer()

    def run(self, task, *words, status=(0,)):
        done = sparkwheels(task, "--json", *words, cwd=self.workspace)
        assert done.returncode in status, done.stderr
        answer = json.loads(done.stdout)
        self.fields[task] = sorted({*self.fields.get(task, ()), *json_fields(answer)})
        return answer

    def build_two_releases(self):
        names = ("pyproject.toml", "hello/__init__.py")
        sources = {name: (FIXTURES / "hello" / name).read_text() for name in names}
        repository = self.git.repository("hello", sources)
        repository.tag("v1.0")
        (self.workspace / "pins").mkdir(parents=True)
        (self.workspace / "pins/demo.toml").write_text(
            f'[components.hello]\ngit = "{repository.url}"\nref = "v1.0"\n'
        )
        first = self.run("wheels.all", *ON_HOST)
        (self.workspace / "warm.patch").write_text(PATCH)
        self.run("patches.add", "warm.patch", *DEMO)
        return first, self.run("wheels.all", *ON_HOST)

    def bundle_a_repack(self):
        self.packages.add_wheel("tiny", "1.0", {"tiny.py": "SIZE = 1\n"})
        (self.workspace / "pins/tiny.toml").write_text(
            f'upstream_index = "{self.packages.url}"\n[components.tiny]\nwheel = "tiny==1.0"\n'
        )
        self.run("sources.export", "tiny.tar", "--profile", "tiny", "--engine", "host")

    def run_the_other_tasks(self, first, second):
        for task in ("wheels.plan", "wheels.smoke", "pins.lock", "pins.update"):
            self.run(task, *ON_HOST)
        for task in ("wheels.audit", "pins.check", "patches.check", "index.client", "index.mirror"):
            self.run(task, *DEMO)
        self.run("patches.edit", "0001", *DEMO)
        self.run("index.releases", *DEMO)
        self.run("index.releases", *DEMO, "--compare", first["release"])
        self.run("index.yank", *DEMO, "--file", first["wheels"][0]["filename"])
        self.run("index.rollback", *DEMO, "--release", second["release"])
        self.run("sources.import", "tiny.tar")
        self.run("doctor", *DEMO, status=(0, 1))
        self.run("wheels.build", *ON_HOST, "--component", "nothing", status=(2,))
        (self.workspace / "failed.log").write_text("a.cu:1:1: error: expected a declaration\n")
        self.run("explain", "--log", "failed.log")
        self.run("wheels.prune", "--dry-run")
        self.run("init", "--directory", "copy")
        self.run("index.up", "--port", "0")
        try:
            for task in ("index.status", "index.token", "index.unit"):
                self.run(task)
            self.ask_the_index(second)
        finally:
            self.run("index.down")

    def ask_the_index(self, built):
        wheel, release = built["wheels"][0], f"demo/releases/{built['release']}"
        file = f"-/files/{wheel['sha256']}/{wheel['filename']}"
        routes = {
            "front page": "",
            "profile page": "demo/",
            "health": "health",
            "projects": "demo/simple/",
            "project": "demo/simple/hello/",
            "release's projects": f"{release}/simple/",
            "release's project": f"{release}/simple/sparkwheels-stack/",
            "requirements": f"{release}/requirements.txt",
            "manifest": f"{release}/manifest.json",
            "file": file,
            "metadata": f"{file}.metadata",
            "stored files": "-/projects/hello",
            "profiles": "-/profiles",
            "promoted": f"-/profiles/demo/promoted/{os.uname().machine}",
        }
        with index.connect(Home.find()) as client:
            for name, route in routes.items():
                accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
                answer = requests.get(f"{client.url}/{route}", headers=accept)
                assert answer.status_code == 200, route
                is_json = "json" in answer.headers["Content-Type"]
                self.fields[f"GET {name}"] = sorted(json_fields(answer.json() if is_json else ""))

    def run_the_image_tasks(self):
        (self.workspace / "hosts.toml").write_text('format = 1\nhosts = ["localhost"]\n')
        self.run("image.build", *DEMO)
        self.run("image.ship", *DEMO)
        self.run("image.run", *DEMO, "--print", "--", "hello")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.git.stop()
        self.packages.stop()


def save_state(root, checkout):
    """Archive the home and the workspace, without anybody else's packages."""
    ours = root / "state"
    shutil.copytree(root / "workspace", ours / "workspace")
    for folder in ("index", "wheels", "vault/v1/commits"):
        shutil.copytree(root / "home" / folder, ours / "home" / folder)
    for folder in SHIPPED_FILES:
        shutil.copytree(checkout / folder, ours / "shipped" / folder)
    (ours / "workspace/hosts.toml").write_text('format = 1\nhosts = ["localhost"]\n')
    toolchain = Project.open("quick", "host").engine.toolchain.model_dump() | {"executable": ""}
    (ours / "toolchain.json").write_text(json.dumps(toolchain))
    with tarfile.open(RECORDED / "state.tar.xz", "w:xz") as archive:
        archive.add(ours, ".")


def record(checkout):
    with tempfile.TemporaryDirectory() as folder, Tour(Path(folder)) as tour:
        os.environ["SPARKWHEELS_HOME"] = f"{folder}/home"
        releases = tour.build_two_releases()
        tour.bundle_a_repack()
        save_state(Path(folder), checkout)
        tour.run_the_other_tasks(*releases)
        tour.run_the_image_tasks()
    interface = {"tasks": task_flags(), "python": python_names(), "json": tour.fields}
    sections = [
        f'"{title}": {{\n' + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in part.items()) + "\n}"
        for title, part in interface.items()
    ]
    (RECORDED / "interface.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")
    print("Releases:", *(release["release"] for release in releases))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
