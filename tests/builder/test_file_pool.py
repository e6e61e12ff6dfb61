"""Installed releases share their files with one another, and never with a build."""

import zipfile

from gitserver import read_files
from packageserver import wheel
from sparkwheels.builder import file_pool

FILES = {"a/same.py": "same", "a/edited.py": "old"}


def unpacked(folder, version, files):
    (archive := folder.with_suffix(".whl")).write_bytes(wheel("a", version, files))
    file_pool.unpack(archive, folder)
    with zipfile.ZipFile(archive) as zipped:
        assert read_files(folder) == {name: zipped.read(name) for name in zipped.namelist()}
    return folder


def installed(home, folder, version, files):
    file_pool.share(home, unpacked(folder, version, files) / f"a-{version}.dist-info")
    return folder


def test_a_patched_release_shares_all_but_its_edits(home, tmp_path):
    old = installed(home, tmp_path / "old", "1+k1", FILES)
    new = installed(home, tmp_path / "new", "1+k2", FILES | {"a/edited.py": "new"})
    assert (old / "a/same.py").samefile(new / "a/same.py")
    # Python tells stale bytecode by a source's size and time.
    assert (old / "a/edited.py").stat().st_mtime != (new / "a/edited.py").stat().st_mtime


def test_a_file_that_was_written_to_is_not_shared_again(home, tmp_path):
    (installed(home, tmp_path / "first", "1+k", FILES) / "a/same.py").write_text("evil")
    assert (installed(home, tmp_path / "second", "1+k", FILES) / "a/same.py").read_text() == "same"


def test_a_build_that_edits_a_needed_package_edits_only_its_own_copy(home, tmp_path):
    earlier_smoke = installed(home, tmp_path / "earlier", "1+k", FILES)
    build = unpacked(tmp_path / "build", "1+k", FILES)
    later_smoke = installed(home, tmp_path / "later", "1+k", FILES)
    assert (build / "a/same.py").stat().st_mtime == (later_smoke / "a/same.py").stat().st_mtime
    (build / "a/same.py").write_text("evil")
    assert {(smoke / "a/same.py").read_text() for smoke in (earlier_smoke, later_smoke)} == {"same"}
