"""Staging, promotion, rollback and pruning."""

import json
import os
import shutil

import pytest
from packaging.version import Version

from index.index_support import (
    CPU,
    client_of,
    get,
    listed,
    make_release,
    make_wheel,
    post,
    publish,
    put,
)
from sparkindex.store import Store
from sparkwheels.core.home import Home
from sparkwheels.index import Superseded, daemon, find_release, promoted, prune, smoke_depth
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.util.files import sha256
from support import sparkwheels

OTHER_CPU = "aarch64" if CPU == "x86_64" else "x86_64"
STACK = "sparkwheels-stack"


def test_wheels_become_visible_together(index, name, tmp_path):
    wheels = [make_wheel(tmp_path, f"{name}{part}", "1+k") for part in "ab"]
    release = make_release(name, wheels)
    index.claim(name, [wheel.name for wheel in release.wheels])

    def visible(top):
        return [file for part in "ab" for file in listed(index, top, f"{name}{part}")]

    put(index, wheels[0])
    with pytest.raises(Failure, match="has not been uploaded"):
        index.stage(release)
    put(index, wheels[1])
    index.stage(release)
    assert visible(name) == []
    assert visible(f"{name}/releases/{release.id}") == [path.name for path in wheels]
    index.promote(release)
    assert visible(name) == [path.name for path in wheels]


def test_staging_and_promoting_again_change_nothing(index, name, tmp_path):
    release = publish(index, name, [make_wheel(tmp_path, name, "1+k")])
    before = index.state(name)
    index.stage(release)
    index.promote(release)
    put(index, other := make_wheel(tmp_path, name, "2+k"))
    with pytest.raises(Failure, match="with other content"):
        index.stage(make_release(name, [other]).model_copy(update={"id": release.id}))
    assert index.state(name) == before


def test_rollbacks_walk_back_while_the_metapackage_rises(index, name, tmp_path):
    def version():
        (filename,) = listed(index, name, STACK)
        return Version(filename.split("-")[1])

    a, b, _ = (publish(index, name, [make_wheel(tmp_path, name, f"{n}+k")]) for n in "123")
    for expected in (b, a):
        before = version()
        assert index.rollback(name, CPU)["release"] == expected.id
        assert version() > before
    with pytest.raises(BadInput, match="no earlier release"):
        index.rollback(name, CPU)


def test_rollback_promotes_nothing_unproven(remote, home, index, name, tmp_path):
    staged = publish(index, name, [make_wheel(tmp_path, name, "1+k")], promote=False)
    with pytest.raises(Failure, match="never passed a smoke test"):
        index.rollback(name, CPU, staged.id)
    assert smoke_depth(home, name, staged.id) is None
    for depth in ("kernels", "install"):
        index.record_smoke(staged, depth, [{"name": "import", "ok": True}])
    assert smoke_depth(home, name, staged.id) == "kernels"
    done = sparkwheels("index.rollback", "--profile", name, "--release", staged.id[:6])
    assert done.returncode == 0, done.stderr
    assert promoted(home, name, CPU) == staged


def test_a_build_that_began_earlier_does_not_replace_a_later_one(index, name, tmp_path):
    old, middle, new = (
        publish(index, name, [make_wheel(tmp_path, name, f"{n}+k")], promote=False) for n in "123"
    )
    index.promote(old, age=300)
    index.promote(new, age=100)
    with pytest.raises(Superseded, match=new.id):
        index.promote(middle, age=200)
    index.promote(new, age=500)  # Live already, which does not make it older.
    with pytest.raises(Superseded):
        index.promote(middle, age=200)
    index.rollback(name, CPU)
    with pytest.raises(Superseded, match=old.id):
        index.promote(new, age=50)
    index.promote(middle)


def test_each_cpu_has_its_own_promoted_release(remote, home, index, name, tmp_path):
    releases = {
        cpu: publish(index, name, [wheel], cpu=cpu)
        for cpu in (CPU, OTHER_CPU)
        for wheel in [make_wheel(tmp_path, name, "1+k", tag=f"py3-none-linux_{cpu}")]
    }
    assert {cpu: find_release(home, name, cpu) for cpu in releases} == releases
    assert len(listed(index, name, name)) == len(listed(index, name, STACK)) == 2


def test_the_tasks_list_compare_and_roll_back(remote, index, name, tmp_path):
    def task(*words):
        done = sparkwheels(*words, "--profile", name.upper(), "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    a = publish(index, name, [make_wheel(tmp_path, name, "1+a")])
    b = publish(index, name, [make_wheel(tmp_path, name, "1+b")], patches=["fix.patch"])
    assert task("index.releases", "--compare", a.id)["changes"] == [
        {"what": f"wheel {name}", "from": "1+a", "to": "1+b"},
        {"what": f"patch fix.patch on {name}", "from": None, "to": "applied"},
    ]
    assert task("index.rollback")["release"] == a.id
    rows = [(row["id"], row["standing"], row["url"]) for row in task("index.releases")["releases"]]
    assert rows == [(a.id, "promoted", index.release_url(a)), (b.id, "kept", index.release_url(b))]


def test_a_missing_release_is_bad_input(home):
    assert promoted(home, "demo", CPU) is None
    with pytest.raises(BadInput, match="no promoted release"):
        find_release(home, "demo", CPU)
    with pytest.raises(BadInput, match="no release"):
        find_release(home, "demo", CPU, "../x")
    assert not home.index.exists()


def test_a_store_of_another_format_is_left_alone(home):
    home.index.mkdir()
    (home.index / "format").write_text("2\n")
    with pytest.raises(BadInput, match="has format 2"):
        prune(home, 0, dry_run=False)


def test_prune_spares_what_kept_releases_need_and_a_copy_serves_it(home, tmp_path):
    def stored():
        return {path for path in home.index.rglob("*") if path.is_file()}

    shared, dependency = make_wheel(tmp_path, "shared", "1+x.s"), make_wheel(tmp_path, "dep", "1")
    own = [make_wheel(tmp_path, "a", f"1+x.k{n}") for n in range(5)]
    fresh, stale = (make_wheel(tmp_path, "unstaged", version) for version in "12")
    with daemon.temporary(home, None) as server:
        index = client_of(server)
        releases = [
            publish(index, "demo", [shared, wheel], [dependency], promote=number < 3)
            for number, wheel in enumerate(own)
        ]
        index.mirror(releases[2], {dependency: sha256(dependency)})
        loose = make_wheel(tmp_path, "loose", "1")
        assert post(server, "demo", loose).ok
        for path in (fresh, stale):
            put(index, path)
        for path in (stale, loose, shared, dependency):
            os.utime(Store(home.index).record_path(path.name), (0, 0))
        before = stored()
        dry = prune(home, keep=1, dry_run=True)
        assert stored() == before
        assert prune(home, keep=1, dry_run=False) == dry
        assert before - stored() == set(dry.sizes)
        assert dry.dropped == (releases[0], releases[3])
        assert dry.needed_keys == {"s", "k1", "k2", "k4"}
        assert [record["filename"] for record in index.records("unstaged")] == [fresh.name]
        assert get(index, f"demo/releases/{releases[0].id}/simple/").status_code == 404

    shutil.copytree(home.index, (restored := Home(tmp_path / "restored")).index)
    with daemon.temporary(restored, None) as server:
        index = client_of(server)
        tops = {"demo": [shared, own[2], dependency, loose]}
        tops[f"demo/releases/{releases[4].id}"] = [shared, own[4]]
        for top, paths in tops.items():
            assert listed(index, top, STACK)
            for path in paths:
                project = path.name.partition("-")[0]
                url = listed(index, top, project)[path.name]["url"]
                assert get(index, f"{top}/simple/{project}/{url}").content == path.read_bytes()
