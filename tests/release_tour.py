"""Observe what a release offers. It runs on released commits too, so it uses public names."""

import json
import os
from functools import cached_property
from pathlib import Path

import requests

from gitserver import GitServer
from packageserver import PackageServer
from sparkwheels import engines, index
from sparkwheels.builder.budget import Budget
from sparkwheels.core.home import Home
from sparkwheels.workflows import pipeline
from sparkwheels.workflows.project import Project
from support import FIXTURES, sparkwheels

RECORDED = Path(__file__).with_name("released")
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
SPARK = {
    "system": "Ubuntu 24.04",
    "executable": "/usr/bin/python3",
    "python": "3.12",
    "glibc": "2.39",
    "compiler": "g++ 13.3.0",
    "ccache": True,
    "packages": {},
}


def project_on(toolchain, cpu, name):
    """Open a profile as a machine with this toolchain and CPU would see it."""

    class Pinned(Project):
        @cached_property
        def engine(self):
            engine = Project.open(self.name, "host").engine
            engine.toolchain = engines.Toolchain.model_validate(toolchain)
            return engine

    return Pinned.open(name, "host", cpu, offline=True)


class Planned(Exception):
    """Stops the pipeline where the compilers would start."""


def keys_on_a_spark(cpu, name):
    """Return the key of each of a profile's wheels. Its lock must be current."""
    project = project_on(SPARK, cpu, name)

    def stop(project, targets, ready, budget):
        raise Planned({target.component: target.key for target in targets})

    def key_of(component):
        budget = Budget(1, 1 << 30)
        try:
            pipeline.run(
                project, pipeline.BuildRequest(budget, only=[component], locked=True, builder=stop)
            )
        except Planned as planned:
            return planned.args[0][component]

    return {component: key_of(component) for component in project.profile.components}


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
        for task in ("profiles.list", "models.list", "wheels.disk"):
            self.run(task)
        self.run("profiles.use", "demo")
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
