"""pins.lock and pins.update, through the real command."""

import json
import shutil

import pytest

from gitserver import read_files, write_files
from packageserver import wheel
from sparkwheels.serving.check.versions import NEWEST
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.pins.update_pins import update
from sparkwheels.workflows.project import Project
from support import sparkwheels

pytestmark = pytest.mark.slow
# The shape of the real stack: an engine names its kernels, and through torch its compiler.
STACK = """# Our stack.
[components.engine]
wheel = "engine==2.0"  # The one that matters.
patches = [
    "engine/0001-fix.patch",  # Until it is merged.
]

[components.kernels]
# It follows the engine.
wheel = "kernels==0.2"

[components.compiler]
wheel = "compiler==3.2"
"""
FIX = "--- a/engine.py\n+++ b/engine.py\n@@ -1 +1 @@\n-broken\n+mended\n"


@pytest.fixture
def stack(shop):
    for n, text in enumerate(("mended\n", "broken\n", "rewritten\n"), 1):
        requires = [f"kernels=={n / 10}", f"torch==2.{n}", "web", "kernels<0; extra == 'x'"]
        shop.index.add_wheel("engine", f"{n}.0", {"engine.py": text}, requires)
        shop.index.add_wheel("torch", f"2.{n}", requires=[f"compiler==3.{n}"])
        shop.index.add_wheel("kernels", f"0.{n}", requires=[f"torch==2.{n}"])
        shop.index.add_wheel("compiler", f"3.{n}")
    shop.index.add_wheel("web", "1")
    shop.write(STACK, **{"patches/engine/0001-fix.patch": FIX})
    return shop


def moves(result):
    return {change["name"]: (change["old"], change["new"]) for change in result["changes"]}


def test_update_takes_along_what_must_follow_and_nothing_else_and_comes_back(stack):
    stack.run("pins.lock")
    before = read_files(stack.root)
    stack.index.add_wheel("web", "2")
    down = stack.run("pins.update", "--component=engine", "--to=v1.0")
    assert moves(down) == {
        "engine": ("2.0", "1.0"),
        "kernels": ("0.2", "0.1"),
        "compiler": ("3.2", "3.1"),
        "torch": ("2.2", "2.1"),
    }
    assert [fate["state"] for fate in down["patches"]] == ["already upstream"]
    assert stack.profile == STACK.replace("==2.0", "==1.0").replace('.2"', '.1"')
    stack.run("pins.lock", "--locked")
    stack.run("pins.update", "--component=engine", "--to=2.0")
    assert read_files(stack.root) == before


def test_a_package_keeps_its_version_for_each_python(stack):
    stack.index.add("web", "web-2-py3-none-any.whl", wheel("web", "2"), requires_python=">=3.12")
    stack.run("pins.lock")
    assert "web==1 ; python_version == '3.11'" in stack.lock["runtime"]["packages"]
    stack.index.add_wheel("web", "1.5")
    assert "web" not in moves(stack.run("pins.update", "--component=engine", "--to=1.0"))


def test_a_failed_update_changes_nothing(stack):
    stack.run("pins.lock")
    before = read_files(stack.root)
    failed = stack.run("pins.update", "--component=engine", "--to=latest", status=1)
    assert "engine/0001-fix.patch: conflicts: engine.py: hunk 1" in failed["error"]
    assert "patches.edit engine/0001-fix.patch --profile demo --to 3.0" in failed["hint"]
    shown = stack.run("pins.update", "--component=engine", "--to=latest", "--dry-run", status=1)
    assert moves(shown) == {
        "engine": ("2.0", "3.0"),
        "kernels": ("0.2", "0.3"),
        "compiler": ("3.2", "3.3"),
        "torch": ("2.2", "2.3"),
    }
    assert (shown["error"], shown["hint"]) == (failed["error"], failed["hint"])
    stack.index.remove("kernels", "0.1")
    failed = stack.run("pins.update", "--component=engine", "--to=1.0", status=1)
    assert "engine 1.0 asks for kernels==0.1" in failed["error"]
    assert (
        "is not a version"
        in stack.run("pins.update", "--component=engine", "--to=main", status=2)["error"]
    )
    assert "engine, kernels, compiler" in stack.run("pins.update", "--to=1.0", status=2)["hint"]
    assert read_files(stack.root) == before


def test_leaving_the_tested_range_of_vllm_is_noted(shop):
    tested = "{}.{}.0".format(*NEWEST)
    for version in (tested, "99.0"):
        shop.index.add_wheel("vllm", version)
    shop.write(f'[components.vllm]\nwheel = "vllm=={tested}"\n')
    assert shop.run("pins.update")["notes"] == []
    [note] = shop.run("pins.update", "--to=latest")["notes"]
    assert "not with 99.0" in note


def test_versions_that_do_not_belong_together_are_refused_when_locking(stack):
    stack.write(STACK.replace("3.2", "3.3"))
    assert "depends on compiler==3.2" in stack.run("pins.lock", status=1)["error"]
    stack.write(STACK.replace("0.2", "0.2.1"))
    stack.index.add_wheel("kernels", "0.2.1")
    assert "engine 2.0 needs kernels==0.2, and" in stack.run("pins.lock", status=1)["error"]
    assert not (stack.root / "pins/demo.lock").exists()


def test_an_update_moves_or_holds_the_profiles_that_extend_it(stack):
    children = {
        "pins/plain.toml": 'extends = "demo"\n',
        "pins/own.toml": 'extends = "demo"\n[components.engine]\nwheel = "engine==2.0"\n',
        "pins/below-own.toml": 'extends = "own"\n',
    }
    stack.write(STACK, **children)
    stack.run("pins.lock")
    for name in ("plain", "own"):
        shutil.copy(stack.root / "pins/demo.lock", stack.root / f"pins/{name}.lock")
    before = read_files(stack.root / "pins")
    notes = stack.run("pins.update", "--component=engine", "--to=1.0")["notes"]
    assert [note.partition(",")[0] for note in notes] == [
        "own stays as it was",
        "plain extends this profile",
    ]
    after = read_files(stack.root / "pins")
    assert after["plain.lock"] == after["demo.lock"] != before["demo.lock"]
    assert after["own.lock"] == before["own.lock"]
    assert after["below-own.toml"] == before["below-own.toml"]
    words = ("pins.lock", "--profile=below-own", "--engine=host", "--locked", "--json")
    held = json.loads(sparkwheels(*words, cwd=stack.root).stdout)["pins"]
    assert held == {"engine": "2.0", "kernels": "0.2", "compiler": "3.2"}


def test_a_shipped_profile_is_held_by_a_copy_with_its_lock(stack, tmp_path, monkeypatch):
    stack.run("pins.lock")
    lock = (stack.root / "pins/demo.lock").read_text()
    own = 'extends = "demo"\n[components.engine]\nwheel = "engine==2.0"\n'
    shipped = write_files(tmp_path / "shipped", {"pins/own.toml": own, "pins/own.lock": lock})
    monkeypatch.setattr("sparkwheels.profile.workspace.SHIPPED", shipped)
    monkeypatch.chdir(stack.root)
    for name, value in stack.index.env.items():
        monkeypatch.setenv(name, value)
    update(Project.open("demo", "host"), "engine", "1.0")
    assert (shipped / "pins/own.toml").read_text() == own
    assert (stack.root / "pins/own.lock").read_text() == lock
    held = current_lock(Project.open("own", "host"), locked=True)
    assert held.components["kernels"].version == "0.2"


def test_a_plain_update_renews_dependencies(stack):
    stack.run("pins.lock")
    before = read_files(stack.root)
    stack.index.add_wheel("web", "2")
    result = stack.run("pins.update", "--dry-run")
    assert moves(result) == {"web": ("1", "2")}
    assert read_files(stack.root) == before


def test_only_an_update_follows_a_moved_tag(shop):
    hello = shop.project("hello")
    shop.forge.login = ("ada", "s3cr3t")
    shop.write(f'[components.hello]\ngit = "{shop.forge.with_login(hello.url)}"\nref = "v1.0"\n')
    shop.run("pins.lock", "--locked", status=1)
    first = hello.head
    assert shop.run("pins.lock")["pins"] == {"hello": f"v1.0 ({first[:12]})"}
    second = hello.commit({"hello.py": "says = 2\n"})
    hello.tag("v1.0")
    assert shop.run("pins.lock")["changes"] == []
    assert moves(shop.run("pins.update", "--component=hello")) == {
        "hello": (f"v1.0 ({first[:12]})", f"v1.0 ({second[:12]})")
    }
    assert shop.lock["components"]["hello"]["source"]["pin"]["commit"] == second
    assert "s3cr3t" not in str(shop.lock)


def test_a_component_from_git_follows_by_its_tag(stack):
    compiler = stack.project("compiler")
    compiler.tag("release/3.1")
    compiler.commit()
    compiler.tag("release/3.2")
    source = f'git = "{compiler.url}"\nref = "release/3.2"'
    stack.write(profile := STACK.replace('wheel = "compiler==3.2"', source))
    stack.run("pins.update", "--component=engine", "--to=1.0")
    assert stack.profile == profile.replace("==2.0", "==1.0").replace('.2"', '.1"')
    assert stack.lock["components"]["compiler"]["version"] == "3.1"


def test_a_new_component_that_nothing_depends_on_resolves_nothing_again(stack):
    stack.run("pins.lock")
    stack.index.add_wheel("plugin", "1")
    profile = stack.root / "pins/demo.toml"
    profile.write_text(profile.read_text() + '\n[components.plugin]\nwheel = "plugin==1"\n')
    stack.index.requests.clear()
    stack.run("pins.lock")
    assert [path for path in stack.index.requests if "plugin" not in path] == []
