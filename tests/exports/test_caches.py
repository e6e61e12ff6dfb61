"""Builds that take wheels and kept parts from exports."""

import json
import shutil
import socket

import pytest

from exports.exports_support import task
from gitserver import read_files, write_files
from index.index_support import make_release
from packageserver import PackageServer
from sparkwheels.core.home import Home
from sparkwheels.core.release import Wheel
from sparkwheels.exports import caches
from sparkwheels.exports.signing import own_signer
from sparkwheels.exports.writer import writing
from sparkwheels.workflows.exports.export import add_wheels
from support import FIXTURES, need
from workspace import actions

pytestmark = pytest.mark.slow
KERNELS = """
[components.flashinfer]
recipe = "flashinfer"
path = "flashinfer"

[components.flashinfer-jit-cache]
recipe = "flashinfer-jit-cache"
needs = ["flashinfer"]
modules = {modules}

[components.unbuilt] # Keeps the set from being published, which needs GPU code.
wheel = "other==1.0"
"""


def list_caches(workspace, *pairs):
    tables = (f'[[caches]]\nurl = "{url}"\nkey = "{key}"\n' for url, key in pairs)
    (workspace / "sparkwheels.toml").write_text("".join(tables))


def test_a_build_takes_its_wheel_from_the_first_sound_cache(publisher, site, home, tmp_path):
    workspace = shutil.copytree(publisher.workspace, tmp_path / "workspace")
    damaged = shutil.copytree(publisher.new, tmp_path / "damaged")
    (damaged / "files" / publisher.second["wheels"][0]["filename"]).write_bytes(b"damaged")
    stranger = own_signer(home).public_key
    list_caches(workspace, (publisher.old, stranger), (site.root_url, publisher.key))
    [planned] = task(home, "wheels.plan", cwd=workspace)["wheels"]
    assert planned["action"] == "fetch" and site.root_url in planned["why"][0]

    listed = [(publisher.old, stranger), (damaged, publisher.key), (site.root_url, publisher.key)]
    list_caches(workspace, *listed)
    built = task(home, "wheels.all", cwd=workspace)
    assert actions(built) == {"greeter": "fetched"}
    assert built["release"] == publisher.second["release"] and built["promoted"]
    assert "another key" in built["stderr"] and "is cut off" in built["stderr"]


def test_a_cache_that_hangs_is_named_and_left_out(publisher, home, monkeypatch, capsys):
    monkeypatch.setattr(caches, "CATALOG_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        both = caches.Caches(
            home, [(url, publisher.key), (str(publisher.new), publisher.key)], False
        )
        assert both.holder(publisher.first["wheels"][0]["key"]) == str(publisher.new)
    assert f"the cache {url} is not used: no answer" in " ".join(capsys.readouterr().err.split())


def test_one_more_module_is_all_that_is_compiled(home, tmp_path):
    need(shutil.which("ninja") and shutil.which("g++"), "ninja and g++")
    theirs, workspace, root = Home(tmp_path / "theirs"), tmp_path / "workspace", tmp_path / "export"
    write_files(workspace / "flashinfer", read_files(FIXTURES / "jit-cache-stand-in"))
    with PackageServer() as packages:
        packages.add_installed("build", "packaging", "pyproject_hooks")
        for name, version in (("cuda-toolkit", "13.0.0"), ("ninja", "1.0"), ("other", "1.0")):
            packages.add_wheel(name, version)

        def build(home, *modules):
            write_files(workspace, {"pins/demo.toml": KERNELS.format(modules=json.dumps(modules))})
            return task(home, "wheels.flashinfer", cwd=workspace, env=packages.env)

        made = build(theirs, "norm")["wheels"]
        wheels = [Wheel(**{field: wheel[field] for field in Wheel.model_fields}) for wheel in made]
        with writing(root, own_signer(theirs), None) as writer:
            release = make_release("demo", []).model_copy(update={"wheels": wheels})
            added = {"wheels": add_wheels(writer, theirs, release), "files": writer.files}
            writer.commit(writer.old.model_copy(update=added))
        list_caches(workspace, (root, own_signer(theirs).public_key))
        built = build(home, "norm", "unlisted")
    assert actions(built) == {"flashinfer": "fetched", "flashinfer-jit-cache": "built"}
    assert "1 modules are kept" in built["stderr"]
    [part] = (path.name for path in theirs.parts.glob("flashinfer-[0-9a-f][0-9a-f]*"))
    assert (home.parts / part).stat().st_mode == (theirs.parts / part).stat().st_mode
