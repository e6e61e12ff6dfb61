"""Edits to a profile change what they must, and not one byte more."""

import hashlib

import pytest

from gitserver import write_files
from sparkwheels.util.errors import BadInput
from sparkwheels.workflows.pins import move_pin
from sparkwheels.workflows.pins.edit_profile import ProfileEdit, require_own_file
from sparkwheels.workflows.project import Project

PARENT = '[components.hello]\nsdist = "hello==1.0"\npatches = ["hello/a.patch"]\n'


@pytest.fixture
def start(tmp_path, monkeypatch):
    def with_profile(text):
        monkeypatch.chdir(write_files(tmp_path, {"pins/demo.toml": text, "pins/mum.toml": PARENT}))
        return ProfileEdit.start(Project.open("demo"))

    return with_profile


def saved(edit):
    with edit.saving():
        pass
    return edit.project.file.read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_stays_as_it_was_saved(start, encoding):
    text = '# Café\r\n[Components.Hello]\r\nSdist = "hello==1.0"  # Ours.\r\n'
    edit = start(text.encode(encoding)).set("hello", {"sdist": "hello==2.0", "sha256": None})
    assert saved(edit) == text.replace("1.0", "2.0").encode(encoding)


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "[runtime]\npackages = []  # Kept.",
        "[components.hello.env]\nA = '1'\n",
        "components.hello.env.A = '1'\ndriver = 580\n",
        "components.other.sdist = 'other'\ndriver = 580\n",
        "components = { other = { sdist = 'other' } }\n",
        "[components]\nhello = { needs = [] }\n",
        "[components.hello]\nneeds = []\n[runtime]\n[components.hello.env]\nA = '1'\n",
    ],
)
def test_a_child_gets_settings_of_its_own_however_it_is_laid_out(start, tmp_path, rest):
    before = start(f'extends = "mum"  # Kept.\n{rest}')
    edit = before.set("hello", {"sdist": "hello==2.0"})
    edit = edit.extend_list("hello", "patches", ["hello/b.patch"])
    assert saved(edit).count(b"# Kept.") == before.text.count("# Kept.")
    changed = {"sdist": "hello==2.0", "patches": ("hello/a.patch", "hello/b.patch")}
    old = before.project.profile
    components = old.components | {"hello": old.components["hello"].model_copy(update=changed)}
    assert Project.open("demo").profile == old.model_copy(update={"components": components})
    assert (tmp_path / "pins/mum.toml").read_text() == PARENT


def test_the_profile_stays_if_what_goes_with_it_cannot_be_written(start):
    edit = start(PARENT).set("hello", {"sdist": "hello==2.0"})
    with pytest.raises(OSError, match="full"), edit.saving():
        raise OSError("full")
    assert edit.project.file.read_text() == PARENT


def test_a_shipped_profile_is_never_written(start):
    start(PARENT)
    with pytest.raises(BadInput, match="shipped profile"):
        require_own_file(Project.open("quick"))


def test_a_hash_moves_with_its_version(start, shop):
    name = shop.index.add_sdist("hello", "2.0")
    text = f'upstream_index = "{shop.index.url}"\n{PARENT}sha256 = "{"0" * 64}"  # Checked.\n'
    digest = hashlib.sha256(shop.index.files[f"/files/{name}"]).hexdigest()
    edit = move_pin.point(start(text), "hello", "2")
    assert edit.text == text.replace("0" * 64, digest).replace("==1.0", "==2.0")


@pytest.mark.parametrize(("to", "ref"), [("1.10", "v1.10"), ("latest", "v1.10"), ("main", "main")])
def test_a_version_finds_its_tag(start, shop, to, ref):
    hello = shop.project("hello")
    for tag in ("v1.9", "v1.10", "v2.0rc1"):
        hello.tag(tag)
    edit = move_pin.point(start(f'[components.hello]\ngit = "{hello.url}"\n'), "hello", to)
    assert edit.project.profile.components["hello"].ref == ref
