"""A version or dependency that comes from an unwatched file is never published stale."""

import pytest

from gitserver import write_files
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.pins.locking import current_lock
from support import sparkwheels


@pytest.mark.slow
def test_a_locked_build_stops_and_pins_lock_sees_the_change(tiny, packages, home):
    packages.add_wheel("extra", "1.0")
    current_lock(tiny.open())
    write_files(tiny.source, {"meta": "2.0 extra"})
    with pytest.raises(Failure, match=r"its version is 2\.0, not 1\.0; it requires extra"):
        tiny.build(locked=True)
    assert not list(home.wheels.glob("*"))

    assert sparkwheels("pins.lock", "--profile=demo", "--engine=host").returncode == 0
    lock = tiny.open().stored_lock()
    assert lock.components["tiny"].version == "2.0"
    assert [pin.name for pin in lock.runtime.packages] == ["extra"]
