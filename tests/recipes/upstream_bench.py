"""For the tests of upstreams that cannot be reached: a workspace, and real sdists' files."""

import json
import tarfile
import zipfile

from gitserver import write_files
from sparkwheels import sources
from support import sparkwheels


class Bench:
    """A workspace whose profile `demo` is built on the host, from a loopback index."""

    def __init__(self, root, index):
        self.root, self.index = root, index
        index.add_installed("build", "packaging", "pyproject_hooks")

    def write(self, files):
        write_files(self.root, files)

    def run(self, task, *words, status=0, env=None):
        words = (task, "--profile=demo", "--engine=host", "--json", *words)
        done = sparkwheels(*words, cwd=self.root, env=self.index.env | (env or {}))
        assert done.returncode == status, done.stderr
        return done

    def wheels(self, task, *words, env=None):
        found = json.loads(self.run(task, *words, env=env).stdout)["wheels"]
        return {wheel["component"]: wheel for wheel in found}


def contents(wheel):
    with zipfile.ZipFile(wheel["path"]) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def from_sdist(home, requirement, prefixes, tree):
    """Unpack the files of a real sdist whose paths start with one of `prefixes`."""
    vault = sources.Vault(home)
    with tarfile.open(vault.file(sources.select_sdist(vault.pin_package(requirement)))) as tar:
        for entry in tar:
            if entry.isfile() and (name := entry.name.partition("/")[2]).startswith(prefixes):
                write_files(tree, {name: tar.extractfile(entry).read()})
    return tree
