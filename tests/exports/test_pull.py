"""Pulling from an export, and everything that a pull refuses."""

import hashlib
import json
import shutil

import pytest

from exports.exports_support import PATCH, StaticHost, snapshot, task, without_compilers
from gitserver import write_files
from index.index_support import make_release, make_wheel
from sparkwheels import index
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.exports.catalog import CATALOG
from sparkwheels.exports.reader import Export
from sparkwheels.exports.signing import own_signer
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.exports.definition import project_and_lock
from sparkwheels.workflows.exports.pull import PullRequest, pull
from sparkwheels.workflows.project import Project

pytestmark = pytest.mark.slow
CPU = parse_cpu()
OTHER_CPU = {"x86_64": "aarch64", "aarch64": "x86_64"}[CPU]


def test_an_empty_home_follows_the_publisher(publisher, home, tmp_path, monkeypatch):
    mine = {
        "pins/demo.toml": '[components.other]\nsdist = "other==1"\n',
        "patches/greeting.patch": PATCH.format("mine"),
    }
    workspace, empty = write_files(tmp_path / "workspace", mine), tmp_path / "empty"
    before = snapshot(workspace)
    empty.mkdir()
    with StaticHost(publisher.old) as host:
        env = without_compilers(tmp_path / "bin")
        done = task(home, "index.pull", host.root_url, "--key", publisher.key, cwd=empty, env=env)
        assert (done["release"], done["smoke"]) == (publisher.first["release"], "load")
        host.root = publisher.new
        monkeypatch.chdir(workspace)
        again = PullRequest(f"{host.root_url}/", "", "demo", CPU, engine="host")
        assert pull(home, again).is_new and not pull(home, again).is_new
        host.root = publisher.old
        with pytest.raises(Failure, match="older state"):
            pull(home, again)
    with pytest.raises(Failure, match="older state"):  # Another copy of the same export.
        pull(home, PullRequest(str(publisher.old), publisher.key, "demo", CPU))

    live = index.promoted(home, "demo", CPU)
    assert live.id == publisher.second["release"]
    assert snapshot(workspace) == before
    assert list(Project.open("demo").profile.components) == ["other"]
    theirs, _ = project_and_lock(Project.open("demo", "host"), live)  # What image.build uses.
    for project in (theirs, Project.open("pulled-demo")):
        assert "'second'" in project.patches["greeter"][0].for_version("1.0").texts[0]

    monkeypatch.chdir(publisher.workspace)  # A profile that gives the same wheels is the user's.
    assert project_and_lock(Project.open("demo", "host"), live)[0].profile.image.env

    with index.connect(home) as client:
        assert client.rollback("demo", CPU)["release"] == publisher.first["release"]
    env = {"UV_DEFAULT_INDEX": publisher.packages.with_login(publisher.packages.url)}
    assert task(home, "index.reproduce", cwd=empty, env=env)["identical"]


def test_a_host_tests_the_wheels_of_its_own_python(tmp_path):
    tags = ("cp313-cp313-linux_x86_64", "cp312-cp312-linux_x86_64")
    both = make_release("demo", [make_wheel(tmp_path, "a", "1+k", tag=tag) for tag in tags])
    theirs, ours = both.wheels
    release = both.model_copy(update={"wheels": (theirs,), "other_pythons": (ours,)})
    tested = release.for_python("3.12")
    assert (tested.wheels, tested.other_pythons) == ((ours,), (theirs,))


def newest(publisher, root, pattern):
    return next((root / "demo/releases" / publisher.second["release"]).glob(pattern))


def wheel_of(publisher, root):
    return root / "files" / publisher.second["wheels"][0]["filename"]


def flip(path):
    data = bytearray(path.read_bytes())
    data[-20] ^= 1
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[:-30])


def unsigned(path):
    path.write_bytes(path.read_bytes().partition(b"\n")[2])


def grow(path):
    path.write_bytes(path.read_bytes() + bytes(1 << 20))


def assert_refused(home, source, key, words, profile="demo", cpu=CPU, release=""):
    with pytest.raises(Failure, match=words):
        pull(home, PullRequest(str(source), key, profile, cpu, release, "host"))
    kept = {path.relative_to(home.root).parts[0] for path in snapshot(home.root)}
    assert kept <= {"run", "cache", "signing-key"}


@pytest.mark.parametrize("over_http", [True, False])
@pytest.mark.parametrize(
    ("damage", "find", "words"),
    [
        (flip, lambda _, root: root / CATALOG, "catalog.signed was changed"),
        (cut, lambda _, root: root / CATALOG, "catalog.signed was changed or cut off"),
        (unsigned, lambda _, root: root / CATALOG, "catalog.signed is not signed"),
        (flip, lambda p, root: newest(p, root, "manifest.json"), "manifest.json was changed"),
        (flip, lambda p, root: newest(p, root, "*/patches/*"), "greeting.patch was changed"),
        (cut, lambda p, root: newest(p, root, "*/pins/*.lock"), "demo.lock is cut off"),
        (flip, wheel_of, r"greeter-.*\.whl was changed"),
        (cut, wheel_of, r"greeter-.*\.whl is cut off"),
        (grow, wheel_of, r"greeter-.*\.whl is longer"),
    ],
)
def test_a_damaged_file_is_refused_by_name(publisher, site, home, damage, find, words, over_http):
    damage(find(publisher, site.root))
    assert_refused(home, site.root_url if over_http else site.root, publisher.key, words)


def test_another_key_profile_or_cpu_is_refused(publisher, home):
    root, key, release = publisher.new, publisher.key, publisher.first["release"]
    assert_refused(home, root, own_signer(home).public_key, "signed with another key")
    assert_refused(home, root, "", "no key is known")
    assert_refused(home, root / "demo", key, "there is no export at")
    assert_refused(home, root, key, "has no profile 'spark'", profile="spark")
    assert_refused(home, root, key, f"for {CPU}, and not for {OTHER_CPU}", cpu=OTHER_CPU)
    assert_refused(home, root, key, f"release {release} for", cpu=OTHER_CPU, release=release[:5])


@pytest.mark.parametrize(
    ("pattern", "old", "new", "words"),
    [
        ("manifest.json", '"profile": "demo"', '"profile": "x"', "not one of profile demo"),
        ("manifest.json", f'"cpu": "{CPU}"', f'"cpu": "{OTHER_CPU}"', f"for {OTHER_CPU}"),
        ("manifest.json", '"key": "', '"key": "../../', "does not make"),
        ("manifest.json", '"component": "', '"component": "../', "does not make"),
        ("*/pins/*.toml", '"greeting.patch"', '"../../../x"', r"patch \.\./"),
        (
            "*/pins/*.toml",
            "[image.files]",
            '[image.files]\n"/a" = {path="/etc/passwd"}',
            "files./a",
        ),
        ("*/pins/*.toml", "[image.files]", '[components.a]\npath = "/etc"', "the path of a"),
        ("*/pins/*.lock", 'version = "1.0"', 'version = "../1"', "no valid name and version"),
    ],
)
def test_a_signed_file_cannot_reach_outside(publisher, site, home, pattern, old, new, words):
    path = newest(publisher, site.root, pattern)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))

    def sign_it(catalog):
        release = catalog["profiles"]["demo"]["releases"][publisher.second["release"]]
        [name] = (name for name in release["documents"] if str(path).endswith(name))
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        release["documents"][name] = {"sha256": digest, "size": path.stat().st_size}

    publisher.resign(site.root, sign_it)
    assert_refused(home, site.root, publisher.key, words)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("/patches/greeting.patch", "/patches/../../../../escaped"),
        ('"colours-2.0', '"../colours-2.0'),
        ('"parts": []', '"parts": ["../escaped"]'),
        ('"folder_url": ""', '"folder_url": "/etc/"'),
    ],
)
def test_a_signed_name_cannot_reach_outside(publisher, site, home, old, new):
    publisher.resign(site.root, lambda c: c.update(json.loads(json.dumps(c).replace(old, new))))
    assert_refused(home, site.root, publisher.key, "is signed, but not valid")


def test_a_download_resumes_and_carries_no_token(publisher, site, home, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login __token__ password of-the-index\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("SPARKWHEELS_INDEX_URL", site.root_url)
    monkeypatch.setenv("SPARKWHEELS_INDEX_TOKEN", "of-the-index")
    export, wheel = Export(home, site.root_url, publisher.key), wheel_of(publisher, site.root)
    path = export.download(wheel.name)
    shutil.move(path, path.with_name("partial"))
    cut(path.with_name("partial"))
    assert export.download(wheel.name).read_bytes() == wheel.read_bytes()
    assert site.headers[-1]["Range"] == f"bytes={wheel.stat().st_size - 30}-"
    assert not any(headers["Authorization"] for headers in site.headers)
