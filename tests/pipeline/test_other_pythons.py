"""An upstream wheel that comes in one file for each Python is published for each."""

import json
import sys
from itertools import product

import pytest

from packageserver import PackageServer
from sparkindex.pythons import pythons
from sparkwheels import index
from sparkwheels.core.platforms import PYTHONS, parse_cpu
from workspace import actions

PATCH = "--- /dev/null\n+++ b/patched.py\n@@ -0,0 +1 @@\n+PATCHED = True\n"


@pytest.mark.slow
def test_every_python_gets_a_patched_wheel_unless_its_file_is_out_of_reach(workspace, home):
    workspace.write("patches/new.patch", PATCH)
    workspace.profile('[components.native]\nwheel = "native==1.0"\npatches = ["new.patch"]')
    with PackageServer() as upstream:
        for python, cpu in product(("cp311", "cp312", "cp313"), ("aarch64", "x86_64")):
            tag = f"{python}-{python}-linux_{cpu}"
            upstream.add_wheel("native", "1.0", {"native.py": ""}, tag=tag)

        def build():
            done = workspace.attempt("wheels.all", "--json", env=upstream.env)
            assert done.returncode == 0, done.stderr
            assert actions(json.loads(done.stdout)).keys() == {"native"}
            return index.promoted(home, "demo", parse_cpu()), done.stderr

        lost = "3.11" if sys.version_info.minor == 13 else "3.13"
        hidden = [path for path in upstream.files if f"cp{lost.replace('.', '')}" in path]
        files = {path: upstream.files.pop(path) for path in hidden}
        narrow, said = build()
        assert "will not install on every Python" in said
        assert set(PYTHONS) - set(pythons(narrow.model_dump())) == {lost}

        upstream.files |= files
        release, said = build()
        assert f"native for Python {lost}: repacked" in said
    assert pythons(release.model_dump()) == list(PYTHONS)
    assert release.wheels == narrow.wheels
    assert {wheel.patches for wheel in release.other_pythons} == {("new.patch",)}
