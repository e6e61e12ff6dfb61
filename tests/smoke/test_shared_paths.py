"""Two packages of a release may not install different files under one path."""

import pytest

from packageserver import wheel
from sparkwheels.publish.shared_paths import shared_path_findings
from sparkwheels.util.errors import Failure


@pytest.mark.parametrize(
    ("ours", "theirs", "clashes"),
    [
        ({"b12x/__init__.py": "a"}, {"b12x/__init__.py": "b"}, True),
        ({"b12x/__init__.py": "a"}, {"two-1.data/purelib/b12x/__init__.py": "b"}, True),
        ({"one-1.data/scripts/run": "a"}, {"two-1.data/scripts/run": "b"}, True),
        ({"nvidia/__init__.py": ""}, {"nvidia/__init__.py": ""}, False),
        # flashinfer-python and torch-c-dlpack-ext really do this.
        ({"build_backend.py": "a"}, {"build_backend.py": "b"}, False),
    ],
)
def test_what_counts_as_a_clash(tmp_path, ours, theirs, clashes):
    wheels = {"one": tmp_path / "one.whl", "two": tmp_path / "two.whl"}
    for (name, path), files in zip(wheels.items(), (ours, theirs), strict=True):
        path.write_bytes(wheel(name, "1", files))
    assert [f.id for f in shared_path_findings(wheels)] == ["shared-path:one+two"] * clashes


@pytest.mark.slow
@pytest.mark.usefixtures("server")
def test_a_clash_with_a_dependency_stops_the_release_unless_accepted(tiny, packages):
    packages.add_wheel("other", "1.0", {"tiny.py": "EDIT = 9\n"})
    tiny.edit(0, version="1.0 other")
    with pytest.raises(Failure, match=r"other and tiny install different files as tiny\.py"):
        tiny.build()
    assert tiny.live() is None
    with (tiny.root / "pins/demo.toml").open("a") as profile:
        profile.write('[audit.accept]\n"shared-path:other+tiny" = "either will do"\n')
    assert tiny.build().release.audit["findings"][0]["accepted"] == "either will do"
