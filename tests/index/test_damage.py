"""Whatever the store loses is noticed, breaks nothing else, and is repaired from good copies."""

import json
import os
import shutil

import pytest

from index.index_support import CPU, client_of, get, listed, make_wheel, post, publish, put
from sparkindex.store import Store, copy_of
from sparkwheels.cli.views import index as views
from sparkwheels.core.home import Home
from sparkwheels.core.pins import UrlPin
from sparkwheels.index import NameTaken, daemon, damaged_files, find_wheel, promoted, prune
from sparkwheels.sources import Vault
from sparkwheels.util.files import sha256
from sparkwheels.workflows.releases.verify_index import verify_index
from support import sparkwheels


class Published:
    """An index with three promoted releases, a mirrored dependency and one twine upload."""

    def __init__(self, home, server, folder):
        self.home, self.server, self.index = home, server, client_of(server)
        self.store = Store(home.index)
        self.dependency = make_wheel(folder, "dep", "1")
        self.wheels = [make_wheel(home.wheels / f"k{n}", "a", f"1+x.k{n}") for n in range(3)]
        self.releases = [
            publish(self.index, "demo", [wheel], [self.dependency]) for wheel in self.wheels
        ]
        self.live = self.releases[-1]
        self.index.mirror(self.live, {self.dependency: sha256(self.dependency)})
        self.upload = make_wheel(folder, "plugin", "1")
        assert post(server, "demo", self.upload).ok

    def blob(self, path):
        return self.store.blob_path(sha256(path))

    def stored(self):
        return {path for path in self.home.index.rglob("*") if path.is_file()}

    def age_everything(self):
        for record in self.home.index.glob("names/*/*"):
            os.utime(record, (0, 0))


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("damaged-index"))
    yield home, daemon.up(home, daemon.Options(port=0, upstream="off"))
    daemon.down(home)


@pytest.fixture
def published(own_server, tmp_path, monkeypatch):
    home, server = own_server
    monkeypatch.setenv("SPARKWHEELS_HOME", str(home.root))
    for folder in (*home.index.glob("*/"), *home.root.glob("vault/")):
        shutil.rmtree(folder)
    return Published(home, server, tmp_path)


def overwrite(path):
    path.write_bytes(bytes(path.stat().st_size))


def rot(path):
    """Damage a file as a disk does, leaving its size and time as they were."""
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("harm", [os.unlink, overwrite])
@pytest.mark.parametrize("part", ["wheel", "metadata", "record", "metapackage", "manifest"])
def test_damage_to_the_live_release_is_noticed_and_publishing_mends_it(published, part, harm):
    home, index, store, live = published.home, published.index, published.store, published.live
    wheel, stack = published.wheels[-1], index.state("demo")["history"][-1]["metapackage"]
    manifest = store.manifest_path("demo", live.id)
    path, name = {
        "wheel": (published.blob(wheel), wheel.name),
        "metadata": (store.metadata_path(sha256(wheel)), wheel.name),
        "record": (store.record_path(wheel.name), wheel.name),
        "metapackage": (store.blob_path(store.record(stack)["sha256"]), stack),
        "manifest": (manifest, manifest.name),
    }[part]
    assert damaged_files(home, live) == []
    harm(path)
    assert damaged_files(home, live) == [name] == [each["name"] for each in index.damage(live)]
    assert get(index, "health").json()["damaged"] == 1
    assert name in get(index, "").text.partition("Missing or damaged")[2].partition("</p>")[0]
    assert (find_wheel(home, "a", "k2", CPU) is None) == (name == wheel.name)
    index.store(wheel, sha256(wheel))
    index.stage(live)
    assert index.damage() == []
    assert list(listed(index, "demo", "a")) == [wheel.name]


def test_verify_repairs_from_this_hosts_wheels_and_vault_and_names_the_rest(published):
    wheel, dependency, upload = published.wheels[0], published.dependency, published.upload
    pin = UrlPin(url=f"http://127.0.0.1/{dependency.name}", sha256=sha256(dependency))
    in_vault = Vault(published.home, offline=True).downloads.path(pin)
    in_vault.parent.mkdir(parents=True)
    shutil.copy(dependency, in_vault)
    for path in (wheel, dependency, upload):
        rot(published.blob(path))
    published.store.record_path(published.wheels[1].name).unlink()
    published.wheels[1].unlink()  # Its bytes on the index are the only copy.

    assert len(verify_index(published.home, repair=False).remaining) == 4
    done = sparkwheels("index.verify", "--json")
    result = json.loads(done.stdout)
    repaired = {wheel.name, dependency.name, published.wheels[1].name}
    assert {each["name"] for each in result["repaired"]} == repaired
    assert [each["name"] for each in result["damaged"]] == [upload.name] and done.returncode == 1
    assert published.blob(wheel).read_bytes() == wheel.read_bytes()
    assert post(published.server, "demo", upload).ok
    assert verify_index(published.home, repair=True).remaining == []


def test_another_build_takes_a_name_only_when_its_bytes_are_lost(published, tmp_path):
    rebuilt = make_wheel(tmp_path, "a", "1+x.k2", payload=b"built again")
    with pytest.raises(NameTaken):
        put(published.index, rebuilt)
    overwrite(published.blob(published.wheels[-1]))
    publish(published.index, "demo", [rebuilt])
    assert listed(published.index, "demo", "a")[rebuilt.name]["hashes"]["sha256"] == sha256(rebuilt)
    published.blob(published.upload).unlink()
    other = make_wheel(tmp_path / "other", "plugin", "1", payload=b"other")
    assert post(published.server, "demo", other).status_code == 409


@pytest.mark.parametrize("text", [None, "{", "[]", '{"wheels": [1]}'])
@pytest.mark.parametrize("number", [1, 2])
def test_a_manifest_lost_with_its_copy_breaks_nothing_else(published, text, number):
    home, index, lost = published.home, published.index, published.releases[number]
    manifest = published.store.manifest_path("demo", lost.id)
    for path in (manifest, copy_of(manifest)):
        path.unlink() if text is None else path.write_text(text)
    for route in ("health", "", "demo/", "demo/packages/"):
        assert get(index, route).ok
    assert list(listed(index, f"demo/releases/{lost.id}", "a")) == [lost.wheels[0].filename]
    rows = views.releases(home, "demo").data["releases"]
    assert [row["id"] for row in rows if not row["wheels"]] == [lost.id]
    published.age_everything()
    pruned = prune(home, keep=3, dry_run=False)
    assert not pruned.sizes and pruned.needed_keys == {"k0", "k1", "k2"}
    assert index.rollback("demo", CPU)["release"] == published.releases[number - 1].id
    index.stage(lost)
    assert index.damage() == []


def test_a_manifest_that_the_page_cannot_show_leaves_the_others_shown(published):
    odd = published.releases[0].model_dump(mode="json") | {"audit": [], "arch": 7}
    published.store.manifest_path("demo", odd["id"]).write_text(json.dumps(odd))
    page = get(published.index, "demo/").text
    assert page.count("Its manifest cannot be read") == 1 and page.count("Needs driver") == 2
    assert prune(published.home, keep=1, dry_run=False).needed_keys == {"k1", "k2"}


def test_health_fails_when_the_pages_do(published):
    state = published.store.state_path("demo")
    state.unlink()
    state.mkdir()  # Reading it now fails as it would on a bad disk.
    assert get(published.index, "demo/").status_code == 500
    assert get(published.index, "health").status_code == 503


@pytest.mark.parametrize("harm", [os.unlink, overwrite])
def test_a_lost_state_file_loses_nothing(published, harm):
    before, stored = published.index.state("demo"), published.stored()
    harm(published.store.state_path("demo"))
    published.age_everything()
    assert not prune(published.home, keep=0, dry_run=False).sizes
    assert published.index.state("demo") == before
    assert [each["kind"] for each in verify_index(published.home, True).repaired] == ["state"]
    assert published.stored() == stored


def test_a_state_lost_with_its_copy_is_rebuilt_from_the_store(published):
    home, index, state = published.home, published.index, published.store.state_path("demo")
    state.unlink()
    copy_of(state).unlink()
    published.age_everything()
    assert not prune(home, keep=0, dry_run=True).dropped
    assert promoted(home, "demo", CPU) == published.live
    assert index.rollback("demo", CPU)["release"] == published.releases[1].id
    prune(home, keep=3, dry_run=False)
    assert index.damage() == [] and len(index.state("demo")["releases"]) == 3
    assert published.blob(published.upload).exists()


def test_prune_spares_bytes_whose_record_is_lost(published):
    for path in (published.wheels[-1], published.upload):
        published.store.record_path(path.name).unlink()
    prune(published.home, keep=0, dry_run=False)
    assert (
        published.blob(published.wheels[-1]).exists() and published.blob(published.upload).exists()
    )
    assert not published.blob(published.wheels[0]).exists()


def test_prune_keeps_the_way_back_whatever_was_staged_and_whatever_the_clock_said(
    published, tmp_path
):
    home, index = published.home, published.index
    index.rollback("demo", CPU)
    staged = [
        publish(index, "demo", [make_wheel(tmp_path, "a", f"2+x.e{n}")], promote=False)
        for n in range(3)
    ]
    with published.store.changing("demo") as state:  # As if the clock had run backwards.
        for number, release in enumerate(state["releases"].values()):
            release["created"] = f"{2030 - number}-01-01T00:00:00.000000Z"
        for number, promotion in enumerate(state["history"]):
            promotion["time"] = f"{2020 - number}-01-01T00:00:00.000000Z"
    dropped = prune(home, keep=1, dry_run=False).dropped
    assert dropped == (published.releases[2], staged[0], staged[1])
    assert index.rollback("demo", CPU)["release"] == published.releases[0].id
