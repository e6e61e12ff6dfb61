import base64
import csv
import hashlib
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkwheels.core import wheelfile
from sparkwheels.util.errors import Failure

NAMES = st.from_regex(r"[a-z]{1,4}/[a-zé, ]{1,6}\.py", fullmatch=True)


@given(contents=st.dictionaries(NAMES, st.binary(), min_size=1))
def test_a_copy_of_packed_members_is_the_same_valid_archive(tmp_path_factory, contents):
    first, second = (tmp_path_factory.mktemp("zip") / "x.whl" for _ in range(2))
    wheelfile.write(first, contents, "x.dist-info/RECORD")
    wheelfile.write(second, wheelfile.members(first), "x.dist-info/RECORD")
    assert first.read_bytes() == second.read_bytes()
    with zipfile.ZipFile(second) as archive:
        assert {name: archive.read(name) for name in contents} == contents
        rows = list(csv.reader(archive.read("x.dist-info/RECORD").decode().splitlines()))
    for name, data in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        assert [name, f"sha256={digest}", str(len(data))] in rows


def test_the_size_of_a_batch_does_not_change_the_archive(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("on disk")
    wheelfile.write(tmp_path / "old.whl", {"copied": b"a" * 99, "too short to shrink": b"b"})
    contents = wheelfile.members(tmp_path / "old.whl") | {"path": tmp_path / "file", "bytes": b"c"}
    wheelfile.write(tmp_path / "one.whl", contents, "RECORD")
    monkeypatch.setattr(wheelfile, "BATCH_BYTES", 1)
    wheelfile.write(tmp_path / "many.whl", contents, "RECORD")
    assert (tmp_path / "one.whl").read_bytes() == (tmp_path / "many.whl").read_bytes()


def test_a_program_stays_executable(tmp_path):
    (tmp_path / "tool").touch(0o700)
    wheelfile.write(tmp_path / "x.whl", {"bin/tool": tmp_path / "tool"})
    wheelfile.extract(wheelfile.members(tmp_path / "x.whl"), tmp_path / "out")
    assert (tmp_path / "out/bin/tool").stat().st_mode & 0o777 == 0o755


def test_a_member_outside_the_wheel_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.whl", "w") as archive:
        archive.writestr("../x.py", "")
    with pytest.raises(Failure, match="outside the wheel"):
        wheelfile.members(tmp_path / "x.whl")
