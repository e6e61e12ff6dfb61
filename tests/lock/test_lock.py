import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.markers import Marker

from sparkwheels import sources
from sparkwheels.core import requirements
from sparkwheels.lock import file
from sparkwheels.lock.resolve import TARGETS, marker
from sparkwheels.sources.tags import marker_environment
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project
from support import CHECKOUT

SHIPPED = sorted((CHECKOUT / "pins").glob("*.lock"))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_lock_is_current_and_serves_every_target(path, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    lock = current_lock(Project.open(path.stem, offline=True), locked=True)
    assert file.dumps(lock) == path.read_text()
    for cpu, python in TARGETS:
        for environment in lock.environments():
            names = [
                wheel.name for wheel in sources.select_wheels(environment.packages, cpu, python)
            ]
            assert len(names) == len(set(names))
        assert "torch" in {
            w.name for w in sources.select_wheels(lock.runtime.packages, cpu, python)
        }
    assert "://" not in path.read_text()


@given(st.sets(st.sampled_from(TARGETS), min_size=1))
def test_a_marker_holds_on_its_targets_alone(users):
    text = marker(users)
    holds = {t for t in TARGETS if not text or Marker(text).evaluate(marker_environment(*t))}
    assert holds == users


@pytest.mark.parametrize(
    ("text", "expected"),
    [("format = 2", "format 2 needs"), ("<<<<<<< ours", "not a valid lock"), ("", "not a valid")],
)
def test_a_damaged_or_newer_lock_is_refused(tmp_path, text, expected):
    (tmp_path / "x.lock").write_text(text)
    with pytest.raises(BadInput, match=rf"x\.lock.*{expected}"):
        file.read(tmp_path / "x.lock")


def test_locked_refuses_a_changed_profile_and_writes_nothing(workspace, monkeypatch):
    workspace.profile('extends = "quick"\n[runtime]\npackages = ["six"]')
    monkeypatch.chdir(workspace.root)
    with pytest.raises(Failure, match="does not lock the runtime dependencies"):
        current_lock(Project.open("demo"), locked=True)
    assert not (workspace.root / "pins/demo.lock").exists()


def test_a_child_with_other_modules_needs_no_network(workspace, monkeypatch):
    workspace.profile('extends = "quick"\n[components.flashinfer-jit-cache]\nmodules = ["page"]')
    monkeypatch.chdir(workspace.root)
    assert current_lock(Project.open("demo", offline=True)) == file.read(
        CHECKOUT / "pins/quick.lock"
    )


def test_our_own_packages_give_way_to_what_they_require():
    ours = {"a": ["b", "x>1", "y; extra == 'Fast'", "z; extra == 'slow'"], "b": ["w", "a"]}
    flat = requirements.flatten(["A[fast]", "v"], ours)
    assert list(map(requirements.name_of, flat)) == ["v", "w", "x", "y"]
    assert "extra" not in " ".join(flat)


def test_an_override_keeps_the_marker():
    lines = ["Some_Name>=5; os_name == 'posix'", "other"]
    assert requirements.override(lines, ["some-name==4"]) == [
        "some-name==4; os_name == 'posix'",
        "other",
    ]
