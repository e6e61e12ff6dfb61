"""wheels.audit, as a user runs it."""

import json
from platform import machine

import pytest

from audit.samples import fatbin, library, wheel
from sparkwheels import index
from sparkwheels.core.pins import PackagePin
from sparkwheels.core.release import Release, Wheel
from sparkwheels.util import files
from support import sparkwheels

KEY = "0123456789ab"
PROFILE = """
arch = "9.0a"
[components.demo]
sdist = "demo==1.0"
[audit.accept]
"ptx-too-new:*" = "inherited [from upstream]"
"""


@pytest.fixture
def built(tmp_path):
    (tmp_path / "pins").mkdir()
    (tmp_path / "pins" / "demo.toml").write_text(PROFILE)
    members = {
        "demo/hopper.so": library(fatbin("sm_90a")),
        "demo/ptx.so": library(fatbin("compute_80@9.2")),
        "sparkwheels.json": json.dumps({"inputs": {"torch": "2.14.0"}}),
    }
    return wheel(tmp_path, members, version=f"1.0+sm90a.{KEY}")


def verdict(*words, cwd=None):
    done = sparkwheels("wheels.audit", "--json", *words, cwd=cwd)
    return done.returncode, [finding["id"] for finding in json.loads(done.stdout)["findings"]]


def test_a_wheel_fails_for_a_spark_naming_its_libraries(built):
    done = sparkwheels("wheels.audit", "--wheel", built)
    assert done.returncode == 1
    rows = {row[0]: row[1:] for row in map(str.split, done.stdout.splitlines()) if row}
    assert rows["library"] == ["too", "new", "unloadable", "holds"]
    assert rows["demo/ptx.so"][:3] == ["1", "(1)", "-"]
    assert "FAILED unloadable:demo/hopper.so" in done.stdout
    assert "PTX 9.2, which needs driver 595 or newer, not 580" in done.stdout
    assert verdict("--wheel", built, "--arch", "SM_90a", "--driver", "595.45.04") == (0, [])


def test_wheels_are_audited_as_a_set(built, tmp_path):
    other = wheel(tmp_path, name="plugin", requires=["torch==2.13.0"])
    for words in (["--wheel", built, "--wheel", other], ["--wheel", tmp_path]):
        assert verdict(*words, "--arch", "9.0", "--driver", "595") == (1, ["conflict:torch"])


def test_a_profile_gives_the_target_and_its_reasons_are_repeated(built, tmp_path):
    done = sparkwheels("wheels.audit", "--wheel", built, "--profile", "demo", cwd=tmp_path)
    assert done.returncode == 0
    assert "Reason: inherited [from upstream]" in done.stdout


def test_a_release_is_audited_by_its_published_bytes(built, tmp_path, home):
    entry = Wheel(
        **dict.fromkeys(("component", "recipe", "name", "origin", "source"), "demo"),
        version=f"1.0+sm90a.{KEY}",
        filename=built.name,
        sha256=files.sha256(built),
        size=built.stat().st_size,
        key=KEY,
    )
    release = Release(
        id="abcdef012345",
        profile="demo",
        cpu=machine(),
        python="3.12",
        arch=("9.0a",),
        driver=595,
        base="ubuntu:24.04",
        wheels=(entry,),
        dependencies=(PackagePin(name="torch", version="2.13.0", files={}),),
        audit={},
    )
    with index.connect(home) as server:
        server.upload("demo", built)
        server.stage(release)
        server.promote(release)
    (local := home.wheels / KEY / built.name).parent.mkdir(parents=True)
    local.write_bytes(b"another build")
    assert verdict("--profile", "demo", cwd=tmp_path) == (1, ["conflict:torch"])
    assert local.read_bytes() == b"another build"
    built.replace(local)
    _, found = verdict("--profile", "demo", "--release", "abc", "--arch", "12.1a", cwd=tmp_path)
    assert found == ["unloadable:demo/hopper.so", "conflict:torch"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--wheel absent.whl", "there is no file absent.whl"),
        ("--wheel pins", "there is no wheel in pins"),
        ("--wheel pins/demo.toml", "not a wheel"),
        ("--wheel . --arch blackwell", "write it like 12.1a"),
        ("--wheel . --driver 13.0", "like 580"),
        ("--wheel . --release abc", "Leave them out"),
        ("--profile demo", "no promoted release"),
    ],
)
def test_bad_input_is_named(built, tmp_path, words, message):
    done = sparkwheels("wheels.audit", *words.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
