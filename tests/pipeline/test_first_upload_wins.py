import pytest

from packageserver import PackageServer
from sparkwheels import index
from sparkwheels.core import wheelfile
from sparkwheels.util import files
from sparkwheels.workflows import pipeline
from tiny_project import TinyProject, edit_in


@pytest.mark.slow
def test_the_release_takes_the_wheel_that_another_host_uploaded_first(home, tmp_path, monkeypatch):
    def build_second(*args):
        results = pipeline.build_here(*args)
        ours = results["tiny"].path
        members = wheelfile.members(ours) | {"tiny.py": b"EDIT = 7\n"}
        theirs = tmp_path / ours.name
        wheelfile.write(theirs, members, f"{wheelfile.dist_info(members)}/RECORD")
        with index.connect(home, packages.url) as client:
            client.upload("demo", theirs, files.sha256(theirs))
        return results

    with PackageServer() as packages:
        tiny = TinyProject(tmp_path / "workspace", packages)
        monkeypatch.chdir(tiny.root)
        result = tiny.build(builder=build_second).results["tiny"]
    assert (result.action, edit_in(result.path)) == ("fetched", 7)
    assert tiny.live().wheels == (result.wheel,)
