"""These tests need the real vLLM and FlashInfer. `nox -s upstream` builds them, and runs this."""

import os
from contextlib import chdir

import pytest

from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.workflows.models.check_model import release_sandbox
from sparkwheels.workflows.project import Project

WORKSPACE = os.environ.get("SPARKWHEELS_UPSTREAM_WORKSPACE")
collect_ignore_glob = [] if WORKSPACE else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def home():
    """The home that has the build, in place of the empty one that other tests get."""
    return Home.find()


@pytest.fixture(scope="session")
def project():
    with chdir(WORKSPACE):
        return Project.open("upstream")


@pytest.fixture(scope="session")
def release(project):
    return index.find_release(project.home, project.name, project.cpu)


@pytest.fixture
def sandbox(project, release):
    """A sandbox with no network, whose `python` has the release. Put files in its `root`."""
    with release_sandbox(project, release, "upstream") as found:
        stubs = f"{found.env['CUDA_HOME']}/lib64/stubs"
        yield found.adding({"LD_LIBRARY_PATH": stubs, "VLLM_NO_USAGE_STATS": "1"})
