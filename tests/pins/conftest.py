import json
import tomllib

import pytest

from gitserver import GitServer, write_files
from packageserver import PackageServer
from support import sparkwheels

# A PEP 517 backend in the project's own tree, so that no build needs a package but `build`.
BACKEND = """
import os, pathlib, zipfile

def build_wheel(directory, config_settings=None, metadata_directory=None):
    name, version = pathlib.Path("NAME").read_text(), os.environ["SETUPTOOLS_SCM_PRETEND_VERSION"]
    info, file = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(f"{directory}/{file}", "w") as wheel:
        wheel.write(f"{name}.py")
        metadata = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n"
        wheel.writestr(f"{info}/METADATA", metadata)
        kind = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
        wheel.writestr(f"{info}/WHEEL", kind)
        wheel.writestr(f"{info}/RECORD", "")
    return file
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


class Shop:
    """A workspace with one profile, `demo`, and the servers that it takes everything from."""

    def __init__(self, root, forge, index):
        self.root, self.forge, self.index = root, forge, index

    def write(self, profile, **others):
        write_files(self.root, {"pins/demo.toml": profile, **others})

    def project(self, name):
        """A repository that can be built, with a tag v1.0."""
        files = {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "NAME": name}
        repository = self.forge.repository(name, files | {f"{name}.py": "says = 1\n"})
        repository.tag("v1.0")
        return repository

    def run(self, task, *words, status=0, cwd=None, env=None):
        flags = [] if task == "sources.import" else ["--profile=demo"]
        engine = [] if task == "pins.check" else ["--engine=host"]
        flags += [] if any(str(word).startswith("--engine") for word in words) else engine
        done = sparkwheels(
            task, *flags, "--json", *words, cwd=cwd or self.root, env=self.index.env | (env or {})
        )
        assert done.returncode == status, done.stderr
        assert "s3cr3t" not in done.stdout + done.stderr
        return json.loads(done.stdout)

    @property
    def profile(self):
        return (self.root / "pins/demo.toml").read_text()

    @property
    def lock(self):
        return tomllib.loads((self.root / "pins/demo.lock").read_text())


@pytest.fixture
def shop(tmp_path):
    with GitServer(tmp_path / "forge") as forge, PackageServer() as index:
        index.add_installed("build", "packaging", "pyproject_hooks")
        yield Shop(tmp_path / "workspace", forge, index)
