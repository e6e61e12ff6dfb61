import shutil

import pytest

from exports.exports_support import Publisher, StaticHost
from packageserver import PackageServer


@pytest.fixture(scope="session")
def publisher(tmp_path_factory):
    with PackageServer(login=("mirror", "mirror-password")) as packages:
        yield Publisher(tmp_path_factory.mktemp("publisher"), packages)


@pytest.fixture
def site(publisher, tmp_path):
    """A copy of the publisher's export, which a test may change, on a static host."""
    with StaticHost(shutil.copytree(publisher.new, tmp_path / "site")) as host:
        yield host
