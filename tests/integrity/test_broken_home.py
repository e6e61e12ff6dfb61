"""A home that is oddly named or damaged gives a right build or a clear error."""

import pytest

from gitserver import write_files
from sparkwheels.core import wheelfile
from sparkwheels.engines import StepFailed
from sparkwheels.util.errors import BadInput, Failure, Gone, Unreachable, raise_all
from sparkwheels.workflows.pins.locking import current_lock


def test_a_backend_that_fails_while_locking_gives_its_own_error(tiny):
    write_files(tiny.source, {"backend.py": "raise RuntimeError('no compiler found')"})
    with pytest.raises(StepFailed, match="no compiler found"):
        current_lock(tiny.open())


@pytest.mark.parametrize(
    ("failures", "kind"),
    [
        ([StepFailed("a", "log", 1), StepFailed("b", "log", 2)], Failure),
        ([Gone("a"), Unreachable("b")], Unreachable),
        ([BadInput("a"), Unreachable("b")], Failure),
    ],
)
def test_several_failures_are_raised_as_the_kind_that_they_share(failures, kind):
    with pytest.raises(Failure, match="a\nb") as raised:
        raise_all(failures)
    assert raised.type is kind


def test_a_home_with_a_colon_is_refused_by_name(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKWHEELS_HOME", str(tmp_path / "a:b"))
    with pytest.raises(BadInput, match="has a colon"):
        current_lock(tiny.open())


def test_a_home_with_a_hash_sign_works_even_after_a_full_disk(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKWHEELS_HOME", str(home := tmp_path / "a#b"))
    current_lock(tiny.open())
    cached = list(home.glob("cache/environments/*/env-*/bytecode/**/*.pyc"))
    assert cached
    for path in cached:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    write_files(tiny.source, {"meta": "2.0", "VERSION": ""})
    assert current_lock(tiny.open()).components["tiny"].version == "2.0"


@pytest.mark.parametrize("offset", [33, 40, -5])
def test_a_damaged_archive_is_not_copied_into_a_wheel(tmp_path, offset):
    wheelfile.write(part := tmp_path / "part", {"lib": bytes(range(200))})
    data = bytearray(part.read_bytes())
    data[offset] ^= 0x7F
    part.write_bytes(data)
    with pytest.raises(wheelfile.DamagedArchive):
        wheelfile.write(tmp_path / "wheel", wheelfile.members(part))
