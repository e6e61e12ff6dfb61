import signal

import pytest
from hypothesis import settings

from sparkwheels.core.home import Home
from workspace import UserWorkspace, started

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# A background job ignores Ctrl-C and hangups, and so would every command that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--histories", type=int, default=0, help="Long runs of test_histories.py.")


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """Use more workers than cores: many tests wait for a daemon, a download or a timeout."""
    cores = yield
    return cores + 2


def pytest_collection_modifyitems(items):
    """Mark the tests whose fixtures start containers or Ray."""
    for item in items:
        if {"engine", "rig", "lan"} & set(item.fixturenames):
            item.add_marker("slow")
            item.add_marker("network")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test has an empty SPARKWHEELS_HOME, and no index but its own."""
    root = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("SPARKWHEELS_HOME", str(root))
    for name in (
        "SPARKWHEELS_INDEX_URL",
        "SPARKWHEELS_INDEX_TOKEN",
        "SPARKWHEELS_PROFILE",
        "SPARKWHEELS_LAUNCHER",
    ):
        monkeypatch.delenv(name, raising=False)
    return Home(root)


@pytest.fixture
def workspace(tmp_path):
    return UserWorkspace(tmp_path / "workspace")


@pytest.fixture(params=["host", "docker", "podman"])
def engine(request, home, tmp_path_factory):
    return started(request.param, home, tmp_path_factory)
